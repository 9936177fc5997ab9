"""`everseg worker`"""


def worker() -> None:
    raise NotImplementedError
