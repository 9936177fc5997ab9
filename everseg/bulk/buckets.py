"""Images in S3. boto3 is slow to load, so it is imported with the first use."""

import io
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from itertools import chain
from pathlib import PurePosixPath
from typing import IO, Any

from everseg_core.errors import NotFoundError
from everseg_core.media.photo import DEFAULT_LIMITS

S3 = "s3://"

_READ_AHEAD_BYTES = 2**16


def listing(url: str) -> tuple[str | None, Iterator[tuple[str, tuple[str, ...], str]]]:
    """List the object at `url`, or else all the objects under it as a folder.

    Return the folder (None for one object), and each object's URL, relative path parts and ETag.
    """
    from everseg_registry.stores.s3 import reaching, split_url

    bucket, key = split_url(url)

    def under(prefix: str, **limits: int) -> Iterator[Any]:
        with reaching(f"{url}: "):
            pages = client().get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=bucket, Prefix=prefix, PaginationConfig=limits):
                yield from page.get("Contents", ())

    folder = key if key.endswith("/") or not key else f"{key}/"
    first = next(under(key, MaxItems=1, PageSize=1), None)
    if first is not None and first["Key"] == key != folder:
        return None, iter([(f"{S3}{bucket}/{key}", (PurePosixPath(key).name,), first["ETag"])])
    items = under(folder)
    if (first := next(items, None)) is None:
        raise NotFoundError(f"{url}: no such object or prefix")
    return f"{bucket}/{folder}", (
        (f"{S3}{bucket}/{item['Key']}", tuple(item["Key"][len(folder) :].split("/")), item["ETag"])
        for item in chain([first], items)
        if not item["Key"].endswith("/")
    )


def version(url: str) -> str:
    """The object's ETag. Raises `FileNotFoundError` if it is gone."""
    from everseg_registry.stores.s3 import reaching, split_url

    bucket, key = split_url(url)
    with reaching(f"{url}: ", absent=url):
        return str(client().head_object(Bucket=bucket, Key=key)["ETag"])


def read(url: str, length: int = DEFAULT_LIMITS.max_bytes + 1, **where: str) -> bytes:
    """Download an object. The default `length` is just enough to detect an oversized image."""
    from everseg_registry.stores.s3 import reaching, split_url

    bucket, key = split_url(url)
    with (
        reaching(""),
        closing(client().get_object(Bucket=bucket, Key=key, **where)["Body"]) as body,
    ):
        return bytes(body.read(length))


def opened(url: str) -> IO[bytes]:
    """Open an object as a seekable file, which downloads only the ranges that are read."""
    return io.BufferedReader(_Ranges(url), _READ_AHEAD_BYTES)


@cache
def client() -> Any:
    from everseg_registry.stores.s3 import s3_client

    return s3_client()


class _Ranges(io.RawIOBase):
    def __init__(self, url: str) -> None:
        from everseg_registry.stores.s3 import reaching, split_url

        bucket, key = split_url(url)
        with reaching(""):
            self._size: int = client().head_object(Bucket=bucket, Key=key)["ContentLength"]
        self._url, self._position = url, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, end = self._position, min(self._position + len(buffer), self._size)
        data = (
            read(self._url, end - start, Range=f"bytes={start}-{end - 1}") if start < end else b""
        )
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
