"""Listing the images to answer: files, folders, S3 prefixes, stack pages and video frames."""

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
"""A larger folder is sorted in chunks of this size, so that it is never all in memory."""
_MAX_NAMES_SHOWN = 5
_TEXT_SUFFIXES = frozenset(
    [".csv", ".json", ".jsonl", ".md", ".txt", ".xml", ".xmp", ".yaml", ".yml"]
)
"""Files with these suffixes are skipped without a warning."""
_STACK_SUFFIXES = frozenset([".tif", ".tiff"])
_SINGLE_PAGE_SUFFIXES = photo.SUFFIXES - _STACK_SUFFIXES
_TIME_LAPSE_RATE = 5
"""The overlay of a time-lapse plays at no fewer frames a second than this."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    file: str
    """The path as the user would write it."""
    path: str
    """The absolute path or URL."""
    parts: tuple[str, ...]
    """The path's parts below the folder that the user named. The output mirrors them."""
    version: str = ""
    """Changes when the file's content does."""
    fault: Error | None = None
    """The reason that this image cannot be answered, if any."""

    index: int | None = None
    """The image's index, in a file that holds several."""
    frame: Frame | None = None
    """Set if `file` is a video."""
    page: Page | None = None
    """Set if `file` is a TIFF."""

    @property
    def name(self) -> str:
        return self.file if self.index is None else f"{self.file}#{self.index}"

    @property
    def location(self) -> str:
        return self.path if self.index is None else f"{self.path}#{self.index}"

    @property
    def position(self) -> dict[str, int | float]:
        """The answer's fields that locate this image in its file: frame and time, or page."""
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
    """List every image in `paths`. In folders, other files are skipped with a warning."""
    files = list_files(paths, images=True, videos=False)
    return chain.from_iterable(images_of(file, stride) for file in files)


def list_videos(paths: Sequence[str], stride: int = 1) -> Iterator[Source]:
    """List the frames of the videos and time-lapses in `paths`, each file once."""
    for path in paths:
        if Path(path).is_file() and not is_video(Path(path)) and not _page_axes(path):
            raise ParameterError(f"{path}: only a video can be tracked, or a time-lapse TIFF")
    files = {file.path: file for file in list_files(paths, images=False, videos=True)}
    return chain.from_iterable(
        (images_of if is_video(Path(path)) else _time_lapse)(file, stride)
        for path, file in files.items()
    )


def list_files(paths: Sequence[str], *, images: bool, videos: bool) -> Iterator[Source]:
    """List the files named in `paths`, and the `images` or `videos` in the folders there.

    Raise at once if a path does not exist, or if no file is found.
    """

    def is_wanted(path: str) -> bool:
        if is_image(Path(path)):
            return images or (
                Path(path).suffix.lower() in _STACK_SUFFIXES and "T" in _page_axes(path)
            )
        return videos and _has_video_suffix(path)

    apart = len(paths) > 1
    files = chain.from_iterable([_listing(path, is_wanted, apart=apart) for path in paths])
    if (first := next(files, None)) is None:
        kinds = " or ".join(["images"] * images + ["videos"] * videos)
        raise NotFoundError(f"there are no {kinds} in {', '.join(paths)}")
    return chain([first], files)


def images_of(file: Source, stride: int = 1) -> Iterator[Source]:
    """Yield the file itself, or its frames or pages. A fault of the whole file comes last."""
    try:
        if file.fault is not None or Path(file.path).suffix.lower() in _SINGLE_PAGE_SUFFIXES:
            yield file
        elif not is_video(Path(file.path)):
            yield from _pages(file)
        elif file.path.startswith(buckets.S3):
            raise UnsupportedError("a video cannot be read from S3: download it first")
        else:
            for frame in read_frames(Path(file.path), stride):
                cause = f"the frame at {frame.seconds:.3f} seconds is damaged, and was lost"
                fault = None if frame.photo else UnreadableError(cause)
                frame = replace(frame, duration=frame.duration * stride)
                yield replace(file, fault=fault, index=frame.index, frame=frame)
    except Error as error:
        yield replace(file, fault=error)


def version_of(path: str) -> str | None:
    """A file's current `Source.version`, or None if it is gone."""
    try:
        return buckets.version(path) if path.startswith(buckets.S3) else _version(Path(path).stat())
    except OSError:
        return None


def is_same_version(stored: str, now: str) -> bool:
    """Compare versions by prefix, since older ledgers stored only the size and the mtime."""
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
    """A stack's page axes. Empty if the file is not a readable stack."""
    with suppress(Error), _opened(path) as stream, open_stack(stream) as stack:
        return stack.page_axes
    return ""


def _time_lapse(file: Source, stride: int) -> Iterator[Source]:
    """Yield a stack's pages as frames, a second apart unless the file states an interval."""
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
    """List one path. With `apart`, a folder's name prefixes the `parts` of its files."""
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
    """Yield the wanted files, then warn about the others, with one line for each reason."""
    counts: Counter[str] = Counter()
    names: dict[str, list[str]] = {}
    for file in files:
        name = Path(file.path).name
        if name.endswith(OVERLAY_VIDEO):
            continue
        if is_wanted(file.path) or (file.fault is not None and Path(file.path).is_dir()):
            yield file
        elif Path(name).suffix.lower() not in _TEXT_SUFFIXES:
            reason = "files without an image suffix, which are read only if named directly"
            if _has_video_suffix(name):
                reason = "videos, which are read only if named directly"
            elif is_image(Path(name)):
                reason = "images, which are not videos"
            counts[reason] += 1
            if counts[reason] <= _MAX_NAMES_SHOWN:
                names.setdefault(reason, []).append(file.file)
    for reason, count in counts.items():
        rest = f" and {count - _MAX_NAMES_SHOWN} more" if count > _MAX_NAMES_SHOWN else ""
        shown = ", ".join(map(repr, names[reason]))
        logger.warning("%s: skipped %s: %s%s", folder, reason, shown, rest)


def _has_video_suffix(name: str) -> bool:
    return Path(name).suffix.lower() in video.SUFFIXES


def _walk(folder: Path, parts: tuple[str, ...], ancestors: tuple[Path, ...]) -> Iterator[Source]:
    """Yield files. `ancestors` holds the real paths down to `folder`, to detect link loops."""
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
    """A file's version. It includes the ctime, since a copy can keep the size and mtime."""
    return f"{status.st_size}/{status.st_mtime_ns}/{status.st_ctime_ns}"
