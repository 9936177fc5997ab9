"""The images under files, folders and S3 prefixes, and the frames of videos, as a stream."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import Any

from everseg.bulk.video import Frame, is_video, read_frames
from everseg_cascade.errors import NotFoundError, ParameterError, UnreadableError
from everseg_cascade.images.photo import DEFAULT_LIMITS, Photo, read_file
from everseg_datasets.tree import is_image, is_junk

_S3 = "s3://"
_SORTED_ENTRIES = 20_000
"""A larger folder is sorted in pieces of this many, so that it is never held in memory."""


@dataclass(frozen=True)
class Source:
    file: str
    """As the user would write it."""
    location: str
    """The same from any working directory."""
    parts: tuple[str, ...]
    """Its place below what the user named. Its pictures get the same place."""
    version: str = ""
    """Changes when its content does."""
    fault: str | None = None
    """Why it could not be listed."""

    frame: Frame | None = None
    """Where `file` is a video."""

    @property
    def name(self) -> str:
        return self.file if self.frame is None else f"{self.file}#{self.frame.index}"

    def photo(self) -> Photo:
        if self.fault is not None:
            raise UnreadableError(self.fault)
        if self.frame is not None:
            return Photo.from_bytes(self.frame.image)
        if not self.location.startswith(_S3):
            return Photo.from_bytes(read_file(Path(self.location)))
        from everseg_registry.stores.s3 import reaching, split_url

        bucket, key = split_url(self.location)
        with reaching(""), closing(_client().get_object(Bucket=bucket, Key=key)["Body"]) as body:
            # One byte past the limit is enough to have it refused.
            return Photo.from_bytes(body.read(DEFAULT_LIMITS.max_bytes + 1))


def list_sources(paths: Sequence[str], stride: int = 1) -> Iterator[Source]:
    """Refuses at once if one of `paths` does not exist, or if there is no image at all."""
    sources = chain.from_iterable([_listing(path, stride, apart=len(paths) > 1) for path in paths])
    if (first := next(sources, None)) is None:
        raise NotFoundError(f"there are no images in {', '.join(paths)}")
    return chain([first], sources)


def _listing(path: str, stride: int, *, apart: bool) -> Iterator[Source]:
    """With `apart`, a folder's images keep its name in front of their own."""
    if path.startswith(_S3):
        return _objects(path, apart)
    if "://" in path:
        raise ParameterError(f"{path}: give a file, a folder or s3://bucket/prefix")
    local = Path(path).expanduser()
    if local.is_dir():
        return _walk(local, (local.resolve().name,) if apart else (), (local.resolve(),))
    if not local.exists():
        raise NotFoundError(f"{path}: no such file or folder")
    whole = _file(local, (local.name,))
    return _frames(whole, local, stride) if is_video(local) else iter([whole])


def _frames(video: Source, path: Path, stride: int) -> Iterator[Source]:
    try:
        for frame in read_frames(path, stride):
            location, parts = (
                f"{video.location}#{frame.index}",
                (path.name, f"{frame.index:06}.jpg"),
            )
            yield replace(video, location=location, parts=parts, frame=frame)
    except UnreadableError as error:
        yield replace(video, fault=str(error))


def _walk(folder: Path, parts: tuple[str, ...], ancestors: tuple[Path, ...]) -> Iterator[Source]:
    """`ancestors` are the real paths from the top to `folder`; a link to one is a loop."""
    try:
        with os.scandir(folder) as scan:
            while entries := sorted(islice(scan, _SORTED_ENTRIES), key=lambda entry: entry.name):
                for entry in entries:
                    path = folder / entry.name
                    if is_junk(entry.name):
                        continue
                    if os.path.isdir(entry):  # noqa: PTH112 (this one never raises)
                        if (real := path.resolve()) not in ancestors:
                            yield from _walk(path, (*parts, entry.name), (*ancestors, real))
                    elif is_image(path):
                        yield _file(path, (*parts, entry.name))
    except OSError as error:
        yield Source(str(folder), str(folder.absolute()), parts, fault=error.strerror)


def _file(path: Path, parts: tuple[str, ...]) -> Source:
    location = os.path.abspath(path)  # noqa: PTH100 (links keep their own names)
    try:
        status = path.stat()
    except OSError as error:
        return Source(str(path), location, parts, fault=error.strerror)
    return Source(str(path), location, parts, f"{status.st_size}/{status.st_mtime_ns}")


def _objects(url: str, apart: bool) -> Iterator[Source]:
    """The one object of that name, or else all that are under it as a folder."""
    from everseg_registry.stores.s3 import reaching, split_url

    bucket, key = split_url(url)

    def under(prefix: str, **limits: int) -> Iterator[Any]:
        with reaching(f"{url}: "):
            pages = _client().get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=bucket, Prefix=prefix, PaginationConfig=limits):
                yield from page.get("Contents", ())

    def source(item: Any, parts: Sequence[str]) -> Source:
        location = f"{_S3}{bucket}/{item['Key']}"
        return Source(location, location, tuple(parts), item["ETag"])

    folder = key if key.endswith("/") or not key else f"{key}/"
    first = next(under(key, MaxItems=1, PageSize=1), None)
    if first is not None and first["Key"] == key != folder:
        return iter([source(first, [PurePosixPath(key).name])])
    items = under(folder)
    if (first := next(items, None)) is None:
        raise NotFoundError(f"{url}: no such object or prefix")
    top = [PurePosixPath(bucket, folder).name] if apart else []
    places = ((item, item["Key"][len(folder) :].split("/")) for item in chain([first], items))
    return (
        source(item, top + parts)
        for item, parts in places
        if is_image(Path(parts[-1])) and not any(map(is_junk, parts))
    )


@cache
def _client() -> Any:
    from everseg_registry.stores.s3 import s3_client  # boto3 is slow to load

    return s3_client()
