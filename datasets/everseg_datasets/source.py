"""What a format's reader is given, and what it gives back."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol, TypeVar

from everseg_core.arrays import Bools
from everseg_core.errors import Error
from everseg_core.media.photo import Size
from everseg_core.names import check_name, name_key
from everseg_datasets.documents import json_keys
from everseg_datasets.model import Box, Instance, Note
from everseg_datasets.report import Report
from everseg_datasets.roles import Meaning, role_named
from everseg_datasets.splits import UNSPLIT, Purpose, choose_splits, role_of, split_in
from everseg_datasets.tree import Tree

Item = TypeVar("Item")


Plane = Callable[[], Bools]
"""Builds a (height, width) mask on demand."""


@dataclass(frozen=True)
class Drawn:
    """One image's parsed labels, whose masks are built on demand."""

    planes: Mapping[str, Plane]
    pixels: Mapping[str, int]
    """Pixel counts. Like `planes`, it holds only the classes that have pixels."""
    void: Plane | None = None
    boxes: tuple[Box, ...] = ()
    unknown: frozenset[str] = frozenset()
    """Classes that were annotated here but cover no pixel."""
    notes: Sequence[tuple[str, str]] = ()
    """Warnings, each with the part of the file that it is about."""


class Labels(Protocol):
    """The pixel labels of one image."""

    @property
    def file(self) -> Path: ...

    def size(self) -> Size | None:
        """The image size that the labels were made for, or None if they fit any."""

    def draw(self, size: Size) -> Drawn: ...

    @property
    def has_instances(self) -> bool: ...

    def instances(self, size: Size) -> Sequence[Instance]: ...


@dataclass(frozen=True)
class Entry:
    """An image and its labels, neither of them checked yet."""

    image: Path
    labels: Labels | None = None
    tags: frozenset[str] = frozenset()
    """Classes that are in the image, whether or not `labels` show where."""
    unknown: frozenset[str] = frozenset()
    """Classes that may or may not be in the image."""
    needs_fit: bool = True
    """Whether `labels` made for another size are a fault. If not, only the tags are kept."""


@dataclass(frozen=True)
class Draft:
    format: str
    entries: Sequence[Entry]
    notes: Mapping[Path, Note] = field(default_factory=dict)
    has_good_parts: bool = False


@dataclass
class Source:
    """A dataset being read, and what the user asked of it."""

    tree: Tree
    file: Path | None
    """The annotation file that the user named, or None for a folder."""
    scratch: Path
    """A folder that lasts as long as the dataset is open."""
    report: Report
    purpose: Purpose
    names: Sequence[str]
    split: str | None
    """The split that was asked for. `choose` replaces it with the one that is read."""
    format: str | None = None
    """The reader that the user chose."""
    claimed: set[Path] = field(default_factory=set)
    """The files that the reader handles, in any split. The user is warned about the others."""
    splits: tuple[str, ...] = field(default=(), init=False)
    _other_roles: set[str | None] = field(default_factory=set)
    _meanings: dict[str, Meaning] = field(default_factory=dict)
    _classes: dict[str, str] = field(default_factory=dict)

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self._classes.values())

    def declare(self, name: str) -> str:
        """Add a class, and return the first spelling of it that was seen."""
        # Normalise no-break spaces and decomposed accents, which users cannot see.
        name = check_name(unicodedata.normalize("NFC", name).replace("\xa0", " "))
        first = self._classes.setdefault(name_key(name), name)
        if first != name:
            message = "names that differ only in letter case or Unicode form are merged"
            self.report.warn(message, f"{name!r} into {first!r}")
        return first

    def meaning(self, name: str) -> Meaning:
        """Resolve a name to background, void or a class, and declare it if it is a class."""
        if name not in self._meanings:
            self._meanings[name] = role_named(name) or self.declare(name)
        return self._meanings[name]

    def claim(self, files: Iterable[Path]) -> None:
        self.claimed.update(files)

    def candidates(self, *suffixes: str) -> list[Path]:
        """The files of these kinds that may hold the labels."""
        if self.file is None:
            return self.tree.with_suffix(*suffixes)
        return [self.file] if self.file.suffix.lower() in suffixes else []

    def documents(self, *keys: str) -> list[Path]:
        """The JSON files that have all these keys. If there are any, unparsable files are added.

        A broken file is probably of the same format, and must not be dropped silently.
        """
        found = {file for file, has in self._json_keys.items() if has and has.issuperset(keys)}
        return [f for f, has in self._json_keys.items() if found and (f in found or has is None)]

    def split_of(self, file: Path) -> str:
        """The split that the folders above `file` put it in."""
        return split_in(self.tree.folders_of(file))

    def is_in_another_split(self, file: Path) -> bool:
        return role_of(self.split_of(file)) in self._other_roles

    def choose(self, items: Iterable[Item], split_of: Callable[[Item], str]) -> list[Item]:
        """Choose the splits to read, and return the `items` in them."""
        by_split: dict[str, list[Item]] = {}
        for item in items:
            by_split.setdefault(split_of(item), []).append(item)
        self.splits = tuple(sorted(by_split))
        chosen = choose_splits(by_split, self.split, self.purpose)
        if self.split is None and len(chosen) < len(by_split):
            roles = {role_of(split) for split in by_split}
            if role_of(chosen[0]) == "trainval" and "val" in roles:
                self.report.warn(f"the split {chosen[0]!r} includes the validation images")
            if UNSPLIT in by_split and UNSPLIT not in chosen:
                self.report.warn(f"images outside the splits are read only by --split {UNSPLIT}")
        self._other_roles = set(map(role_of, by_split)) - {None, *map(role_of, chosen)}
        self.split = chosen[0] if len(chosen) == 1 and chosen != [UNSPLIT] else None
        return [item for split in chosen for item in by_split[split]]

    @cached_property
    def _json_keys(self) -> dict[Path, frozenset[str] | None]:
        keys: dict[Path, frozenset[str] | None] = {}
        for file in self.candidates(".json"):
            try:
                keys[file] = json_keys(file)
            except (Error, OSError):
                keys[file] = None
        return keys
