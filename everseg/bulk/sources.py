"""The images under files, folders and S3 prefixes, a stack's pages and a video's frames."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import IO

from everseg.bulk import buckets
from everseg_core.errors import (
    Error,
    NotFoundError,
    ParameterError,
    UnreadableError,
    UnsupportedError,
)
from everseg_core.media import photo, tiff, video
from everseg_core.media.photo import DEFAULT_LIMITS, Photo, read_file
from everseg_core.media.stacks import Page, open_stack
from everseg_core.media.video import Frame, is_video, read_frames
from everseg_datasets.tree import is_image, is_junk

OVERLAY_VIDEO = ".overlay.mp4"

_SORTED_ENTRIES = 20_000
"""A larger folder is sorted in pieces of this many, so that it is never held in memory."""
_NAMED = 5
_TEXTS = frozenset([".csv", ".json", ".jsonl", ".md", ".txt", ".xml", ".xmp", ".yaml", ".yml"])
"""Nobody takes these for pictures."""
_STACKS = frozenset([".tif", ".tiff"])
_ONE_PAGE = photo.SUFFIXES - _STACKS
_TIME_LAPSE_RATE = 5
"""Frames a second in the overlay of a slower time-lapse."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    file: str
    """As the user would write it."""
    path: str
    """Of the file, and the same from any working directory."""
    parts: tuple[str, ...]
    """The file's place below what the user named. Its pictures get the same place."""
    version: str = ""
    """Changes when the file's content does."""
    fault: Error | None = None
    """Why it cannot be answered."""

    index: int | None = None
    """Which of the file's images this is, where it holds several."""
    frame: Frame | None = None
    """Where `file` is a video."""
    page: Page | None = None
    """Where `file` is a TIFF."""

    @property
    def name(self) -> str:
        return self.file if self.index is None else f"{self.file}#{self.index}"

    @property
    def location(self) -> str:
        return self.path if self.index is None else f"{self.path}#{self.index}"

    @property
    def position(self) -> dict[str, int | float]:
        """The fields by which an answer says where in its file it belongs."""
        if self.frame is not None:
            return {"frame": self.frame.index, "seconds": round(self.frame.seconds, 3)}
        return {} if self.page is None else {"page": self.page.number}

    def photo(self) -> Photo:
        if self.fault is not None:
            raise self.fault
        if self.frame is not None and self.frame.photo is not None:
            return self.frame.photo
        if self.page is not None:
            with _opened(self.path) as file:
                if self.index is not None or file.seek(0, os.SEEK_END) > DEFAULT_LIMITS.max_bytes:
                    return Photo.from_page(file, self.page)
        is_remote = self.path.startswith(buckets.S3)
        return Photo.from_bytes(
            buckets.read(self.path) if is_remote else read_file(Path(self.path))
        )


def list_sources(paths: Sequence[str], stride: int = 1) -> Iterator[Source]:
    """Every image. Of a folder's files only the images are read, and the others are named."""
    files = list_files(paths, images=True, videos=False)
    return chain.from_iterable(images_of(file, stride) for file in files)


def list_videos(paths: Sequence[str], stride: int = 1) -> Iterator[Source]:
    """The frames of these videos and time-lapses, and of those in these folders, each once."""
    for path in paths:
        if Path(path).is_file() and not is_video(Path(path)) and not _page_axes(path):
            raise ParameterError(f"{path}: only a video can be tracked, or a time-lapse TIFF")
    files = {file.path: file for file in list_files(paths, images=False, videos=True)}
    return chain.from_iterable(
        (images_of if is_video(Path(path)) else _time_lapse)(file, stride)
        for path, file in files.items()
    )


def list_files(paths: Sequence[str], *, images: bool, videos: bool) -> Iterator[Source]:
    """Those that are named, and these kinds from folders.

    Refuses at once if one of `paths` does not exist, or if there is no such file at all.
    """

    def is_wanted(path: str) -> bool:
        if is_image(Path(path)):
            return images or (Path(path).suffix.lower() in _STACKS and "T" in _page_axes(path))
        return videos and _has_video_suffix(path)

    apart = len(paths) > 1
    files = chain.from_iterable([_listing(path, is_wanted, apart=apart) for path in paths])
    if (first := next(files, None)) is None:
        kinds = " or ".join(["images"] * images + ["videos"] * videos)
        raise NotFoundError(f"there are no {kinds} in {', '.join(paths)}")
    return chain([first], files)


def images_of(file: Source, stride: int = 1) -> Iterator[Source]:
    """The file itself, or its frames or pages. A fault of the whole file comes after them."""
    try:
        if file.fault is not None or Path(file.path).suffix.lower() in _ONE_PAGE:
            yield file
        elif not is_video(Path(file.path)):
            yield from _pages(file)
        elif file.path.startswith(buckets.S3):
            raise UnsupportedError("a video is read from this machine's disk: download it first")
        else:
            for frame in read_frames(Path(file.path), stride):
                cause = f"the frame at {frame.seconds:.3f} seconds is damaged, and was lost"
                fault = None if frame.photo else UnreadableError(cause)
                frame = replace(frame, duration=frame.duration * stride)
                yield replace(file, fault=fault, index=frame.index, frame=frame)
    except Error as error:
        yield replace(file, fault=error)


def version_of(path: str) -> str | None:
    """As `Source.version`, now. None for a file that is gone."""
    try:
        return buckets.version(path) if path.startswith(buckets.S3) else _version(Path(path).stat())
    except OSError:
        return None


def is_same_version(stored: str, now: str) -> bool:
    """Older ledgers stored only the size and the time."""
    return f"{now}/".startswith(f"{stored}/")


def _pages(file: Source) -> Iterator[Source]:
    with _opened(file.path) as stream:
        if not stream.read(4).startswith(tiff.SIGNATURES):
            yield file
            return
        with open_stack(stream) as stack:
            is_alone = len(stack) == 1 and not stack.is_cut_short
            for page in stack:
                yield replace(file, index=None if is_alone else page.number, page=page)


def _page_axes(path: str) -> str:
    """Empty for any file but a stack that can be read."""
    with suppress(Error), _opened(path) as stream, open_stack(stream) as stack:
        return stack.page_axes
    return ""


def _time_lapse(file: Source, stride: int) -> Iterator[Source]:
    """A stack's pages as frames. Unless it states their interval, they are a second apart."""
    try:
        if len(axes := _page_axes(file.path)) > 1:
            raise ParameterError(
                f"its pages run along the axes {', '.join(axes)}, and only time can be tracked: "
                "save one position, with one depth or a projection"
            )
        for one in _pages(file):
            if one.page is None or one.page.layout is None:
                raise ParameterError("only a video can be tracked, or a time-lapse TIFF")
            if (number := one.page.number) % stride == 0:
                interval = one.page.layout.description.interval or 1
                speed = max(interval * stride * _TIME_LAPSE_RATE, 1)
                frame = Frame(number, number * interval, interval * stride, 1, one.photo(), speed)
                yield replace(file, index=number, frame=frame)
    except Error as error:
        yield replace(file, fault=error)


@contextmanager
def _opened(path: str) -> Iterator[IO[bytes]]:
    if not path.startswith(buckets.S3) and not Path(path).is_file():
        raise NotFoundError("no such file")
    try:
        with buckets.opened(path) if path.startswith(buckets.S3) else Path(path).open("rb") as file:
            yield file
    except OSError as error:
        raise UnreadableError(str(error.strerror), code="unreadable_image") from error


def _listing(path: str, is_wanted: Callable[[str], bool], *, apart: bool) -> Iterator[Source]:
    """With `apart`, a folder's images keep its name in front of their own."""
    if path.startswith(buckets.S3):
        folder, objects = buckets.listing(path)
        top = (PurePosixPath(folder).name,) if folder and apart else ()
        files = (
            Source(url, url, top + parts, version)
            for url, parts, version in objects
            if not (folder and any(map(is_junk, parts)))
        )
        return _wanted(files, is_wanted, path) if folder else files
    if "://" in path:
        raise ParameterError(f"{path}: give a file, a folder or s3://bucket/prefix")
    local = Path(path).expanduser()
    if local.is_dir():
        walk = _walk(local, (local.resolve().name,) if apart else (), (local.resolve(),))
        return _wanted(walk, is_wanted, path)
    if not local.exists():
        raise NotFoundError(f"{path}: no such file or folder")
    return iter([_file(local, (local.name,))])


def _wanted(
    files: Iterable[Source], is_wanted: Callable[[str], bool], folder: str
) -> Iterator[Source]:
    """The rest are named at the end, a line for each reason."""
    counts: Counter[str] = Counter()
    names: dict[str, list[str]] = {}
    for file in files:
        name = Path(file.path).name
        if name.endswith(OVERLAY_VIDEO):
            continue
        if is_wanted(file.path) or (file.fault is not None and Path(file.path).is_dir()):
            yield file
        elif Path(name).suffix.lower() not in _TEXTS:
            reason = "files without an image's suffix, which are read only if named themselves"
            if _has_video_suffix(name):
                reason = "videos, which are read only if named themselves"
            elif is_image(Path(name)):
                reason = "images, which are not videos"
            counts[reason] += 1
            if counts[reason] <= _NAMED:
                names.setdefault(reason, []).append(file.file)
    for reason, count in counts.items():
        rest = f" and {count - _NAMED} more" if count > _NAMED else ""
        shown = ", ".join(map(repr, names[reason]))
        logger.warning("%s: passed over %s: %s%s", folder, reason, shown, rest)


def _has_video_suffix(name: str) -> bool:
    return Path(name).suffix.lower() in video.SUFFIXES


def _walk(folder: Path, parts: tuple[str, ...], ancestors: tuple[Path, ...]) -> Iterator[Source]:
    """`ancestors` are the real paths from the top to `folder`; a link to one is a loop."""
    try:
        with os.scandir(folder) as scan:
            while entries := sorted(islice(scan, _SORTED_ENTRIES), key=lambda entry: entry.name):
                for entry in entries:
                    path = folder / entry.name
                    if is_junk(entry.name):
                        continue
                    if not os.path.isdir(entry):  # noqa: PTH112 (this one never raises)
                        yield _file(path, (*parts, entry.name))
                    elif (real := path.resolve()) not in ancestors:
                        yield from _walk(path, (*parts, entry.name), (*ancestors, real))
    except OSError as error:
        fault = UnreadableError(str(error.strerror))
        yield Source(str(folder), str(folder.absolute()), parts, fault=fault)


def _file(path: Path, parts: tuple[str, ...]) -> Source:
    absolute = os.path.abspath(path)  # noqa: PTH100 (links keep their own names)
    try:
        status = path.stat()
    except OSError as error:
        return Source(str(path), absolute, parts, fault=UnreadableError(str(error.strerror)))
    return Source(str(path), absolute, parts, _version(status))


def _version(status: os.stat_result) -> str:
    """A copy can keep another file's size and time, but not the time when its status changed."""
    return f"{status.st_size}/{status.st_mtime_ns}/{status.st_ctime_ns}"
