"""`everseg benchmark tagging`"""


def tagging() -> None:
    raise NotImplementedError
