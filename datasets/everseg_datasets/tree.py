"""Listing a dataset's files once, and resolving the image paths that labels refer to."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import TypeVar

from everseg_core.errors import ConflictError, NotFoundError, UnreadableError
from everseg_core.media import video
from everseg_core.media.photo import SUFFIXES
from everseg_core.names import name_key
from everseg_datasets.report import listing
from everseg_datasets.splits import role_of, split_in

_JUNK = frozenset(["__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir"])
_MASK_FOLDER = re.compile(r"masks|labels|segmentation(class|object)\w*", re.IGNORECASE)

Item = TypeVar("Item")


def is_junk(name: str) -> bool:
    """Whether a name is clutter that operating systems and editors leave in folders."""
    return name.startswith((".", "~$")) or name.lower() in _JUNK


def is_image(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES


def spread(items: Sequence[Item], count: int) -> Sequence[Item]:
    """About `count` of `items`, evenly spaced."""
    return items[:: max(1, len(items) // count)]


def list_images(folder: Path) -> list[Path]:
    """Every image under `folder`, sorted."""
    if not folder.is_dir():
        cause = "give a folder, not a file" if folder.exists() else "no such folder"
        raise NotFoundError(f"{folder}: {cause}")
    return Tree(folder, confined=False).images


def list_videos(folder: Path) -> list[Path]:
    return Tree(folder, confined=False).with_suffix(*video.SUFFIXES)


class Tree:
    """The files under `root`. When `confined`, nothing outside it is opened or even looked for."""

    def __init__(self, root: Path, *, confined: bool) -> None:
        self.root = root
        self.confined = confined
        self.files = list(self._walk(root, (root.resolve(),)))
        self.images = [file for file in self.files if is_image(file)]

    def keep(self, is_wanted: Callable[[Path], bool]) -> None:
        """Drop the unwanted files. Call this before any look-up, since look-ups are cached."""
        self.files = list(filter(is_wanted, self.files))
        self.images = list(filter(is_wanted, self.images))

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [file for file in self.files if file.suffix.lower() in suffixes]

    def folders_of(self, file: Path) -> tuple[str, ...]:
        """The names of the folders between the root and `file`."""
        return file.parts[len(self.root.parts) : -1]

    def images_under(self, folder: Path) -> list[Path]:
        return [image for image in self.images if image.parts[: len(folder.parts)] == folder.parts]

    def images_like(self, file: Path) -> list[Path]:
        """The images whose path differs from `file`'s only in its suffix."""
        return self._by_place.get(file.with_suffix(""), [])

    def find_image(self, reference: str, near: Sequence[Path] = ()) -> Path:
        """Resolve an image path from a label, relative to each of `near` and then to the root.

        If that fails, return the image with the same stem whose name and folders match best. Tools
        record another machine's paths, and users convert images afterwards.
        """
        written = PureWindowsPath(reference.strip().replace("\0", ""))  # Takes either slash.
        places = [Path(os.path.normpath(base / written.as_posix())) for base in [*near, self.root]]
        for place in places:
            if place in self._image_set:
                return place
            if len(suffixed := self._by_place.get(place, [])) == 1:
                return suffixed[0]
        outside = [place for place in places if not place.is_relative_to(self.root)]
        if not self.confined:
            for place in outside:
                if os.path.isfile(place):  # noqa: PTH113 (Path.is_file raises on overlong names)
                    return place
        namesakes = self._by_stem.get(name_key(written.name))
        if not namesakes and is_image(Path(written.name)):
            namesakes = self._by_stem.get(name_key(written.stem))
        if namesakes := self._plausible(namesakes or [], written, near):
            return self._closest(namesakes, written, near)
        if self.confined and (written.anchor or places[0] in outside):
            raise UnreadableError(f"the path {reference!r} leaves the dataset")
        raise NotFoundError(f"the image {reference!r} is missing")

    def _plausible(
        self, files: list[Path], written: PureWindowsPath, near: Sequence[Path]
    ) -> list[Path]:
        """Drop wrong stand-ins: a missing `train/1.jpg` is not `val/1.jpg` or `masks/1.png`."""
        if (folder := name_key(written.parent.name)) in self._folder_names:
            return [file for file in files if folder in map(name_key, self.folders_of(file))]
        depth = len(self.root.parts)
        role = role_of(split_in(part for base in near for part in base.parts[depth:]))
        if role is not None and role in self.roles:
            files = [f for f in files if role_of(split_in(self.folders_of(f))) in {role, None}]
        return [
            file
            for file in files
            if name_key(file.name) == name_key(written.name)
            or not any(map(_MASK_FOLDER.fullmatch, self.folders_of(file)))
        ]

    def _closest(self, files: list[Path], written: PureWindowsPath, near: Sequence[Path]) -> Path:
        if len(files) == 1:
            return files[0]
        wanted = [name_key(part) for part in reversed(written.parent.parts)]

        def agreement(file: Path) -> tuple[int, bool, int]:
            folders = [name_key(part) for part in reversed(self.folders_of(file))]
            return (
                _shared_start(folders, wanted),
                name_key(file.name) == name_key(written.name),
                max((_shared_start(file.parts, base.parts) for base in near), default=0),
            )

        first, second, *_ = sorted(files, key=agreement, reverse=True)
        if agreement(first) == agreement(second):
            shown = listing(file.relative_to(self.root).as_posix() for file in files)
            raise ConflictError(f"{written.as_posix()!r} could be any of {shown}")
        return first

    @cached_property
    def folders(self) -> frozenset[tuple[str, ...]]:
        """The `folders_of` every image."""
        return frozenset(map(self.folders_of, self.images))

    @cached_property
    def roles(self) -> frozenset[str | None]:
        """The split roles that the images' folders name."""
        return frozenset(role_of(split_in(names)) for names in self.folders)

    @cached_property
    def _folder_names(self) -> frozenset[str]:
        return frozenset(name_key(name) for names in self.folders for name in names)

    @cached_property
    def _image_set(self) -> frozenset[Path]:
        return frozenset(self.images)

    @cached_property
    def _by_place(self) -> dict[Path, list[Path]]:
        index = defaultdict(list)
        for image in self.images:
            for stem in _stems(image):
                index[image.parent / stem].append(image)
        return dict(index)

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for image in self.images:
            for stem in _stems(image):
                index[name_key(stem)].append(image)
        return dict(index)

    def _walk(self, folder: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
        """Yield files. `ancestors` holds the real paths down to `folder`, to detect link loops."""
        try:
            with os.scandir(folder) as scan:
                entries = sorted(scan, key=lambda entry: entry.name)
        except OSError as error:
            raise UnreadableError(f"{folder}: {error.strerror}") from error
        for entry in entries:
            if is_junk(entry.name):
                continue
            path = folder / entry.name
            suspect = self.confined and entry.is_symlink()
            if suspect and not Path(os.path.realpath(path)).is_relative_to(ancestors[0]):
                raise UnreadableError(f"{path.relative_to(self.root)} links out of the dataset")
            if entry.is_dir():
                if (real := path.resolve()) not in ancestors:
                    yield from self._walk(path, (*ancestors, real))
            elif entry.is_file() or not path.exists():  # A dead link is reported when it is read.
                yield path


def _stems(image: Path) -> set[str]:
    """An image's stems: `a.ome.tif` has both `a.ome` and `a`."""
    return {image.stem, re.sub(r"(?i)(?<=.)\.ome$", "", image.stem)}


def _shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
