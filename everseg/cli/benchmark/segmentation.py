"""`everseg benchmark segmentation`"""


def segmentation() -> None:
    raise NotImplementedError
