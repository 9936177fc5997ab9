"""A class's examples, as they are stored and listed."""

import re
from collections.abc import Sequence
from pathlib import PureWindowsPath
from typing import Literal

from pydantic import ConfigDict, Field

from everseg_core.base_model import ImmutableModel
from everseg_core.masks.rle import Rle
from everseg_core.media.info import PhotoInfo
from everseg_core.names import file_stem, is_windows_device
from everseg_core.options import Reading
from everseg_registry.release import Digest

Kind = Literal["mask", "positive", "negative", "unlabelled"]
"""`positive` holds the class, nobody has said where. `unlabelled` waits for its labels."""
ExampleState = Literal["pending", "accepted", "refused", "replaced", "removed"]
"""New or changed; in the live version; or set aside: by the gate, by a rollback or a fresh start,
or by hand."""
MAX_OBJECTS = 100_000


class Labels(ImmutableModel):
    """One class in one photo. Every mask has the size of the upright image."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    objects: tuple[Rle, ...] = Field(default=(), max_length=MAX_OBJECTS)
    separate: bool = True
    """Whether each is one object. If not, they only add up to the class's mask."""
    void: Rle | None = None
    """Pixels that are neither right nor wrong."""
    rejected: Rle | None = None
    """Regions marked as not the class."""


class StoredExample(ImmutableModel):
    """One photo with one set of labels. Relabelling the photo makes another."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    photo: Digest
    name: str
    """Of the file that it came in."""
    kind: Kind
    labels: Digest | None = None
    """For the kind `mask`. A negative or unlabelled photo's may hold only `void`."""
    correction: bool = False
    """No cap drops it, and a false alarm in it is trained away."""
    removed: bool = Field(default=False, exclude_if=lambda removed: not removed)
    """The photo is out of use, under its earlier labels too, until it is labelled again."""
    collected: bool = Field(default=False, exclude_if=lambda collected: not collected)
    """A server kept the photo, because the class was in doubt about it."""
    reading: Reading | None = Field(default=None, exclude_if=lambda reading: reading is None)
    """Which of the photo's channels the class sees, and in what range."""
    batch: int = 0
    version: int = 0
    """The entry of the log that holds it. A change to it names this number."""

    @property
    def is_waiting(self) -> bool:
        """For an answer in Review."""
        return self.collected and self.kind == "unlabelled" and not self.removed


class Example(StoredExample):
    state: ExampleState

    @property
    def is_set_aside(self) -> bool:
        return self.state in {"refused", "replaced", "removed"}

    @property
    def is_passed_over(self) -> bool:
        """It was set aside with its batch, so the photo's earlier labels hold."""
        return self.is_set_aside and not self.removed


class LabelledExample(ImmutableModel):
    example: Example
    width: int
    height: int
    info: PhotoInfo | None = None
    labels: Labels | None
    versions: list[int] = []
    """Of all the labels that the photo has had, oldest first."""


class Deletion(ImmutableModel):
    """What forgetting did, and did not do."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    photos: int = 0
    """Deleted from the registry."""
    held_by: dict[str, list[str]] = {}
    """By class, the names of those that stay because they are examples there too."""
    left: list[str] = []
    """In plain words, where else copies may remain."""


class ExampleCounts(ImmutableModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    name: str
    version: int
    images: int
    """In use, with the class."""
    negatives: int
    unlabelled: int
    pending: int
    """Of those in use, how many the live version has not learned from."""
    set_aside: dict[int, int]
    """Photos, by batch."""
    removed: int = 0
    """Photos that were set aside by hand."""
    waiting: int = 0
    """Of the unlabelled, how many a server collected."""


class ExampleList(ExampleCounts):
    examples: list[Example]
    """Oldest first. A photo whose labels changed is here twice, until the new ones are accepted."""
    deleted: Deletion | None = Field(default=None, exclude_if=lambda deletion: deletion is None)
    """Only in the answer to a deletion."""

    @property
    def current(self) -> list[Example]:
        """Each photo in use, with its newest labels."""
        return in_use(self.examples)


class ExampleSets(ImmutableModel):
    sets: list[ExampleCounts]


def in_use(examples: Sequence[Example]) -> list[Example]:
    """Each photo in use, with its newest labels. Both lists are oldest first."""
    newest = {one.photo: one for one in examples if not one.is_passed_over}
    return [one for one in examples if newest.get(one.photo) is one and not one.removed]


def file_name(given: str) -> str:
    """Safe as the last part of a path, anywhere."""
    path = PureWindowsPath(given.encode(errors="replace").decode())
    is_plain = re.fullmatch(r"\w[\w\-. ()]*\w", path.name) and len(path.name.encode()) <= 200
    if is_plain and not is_windows_device(path.name.partition(".")[0]):
        return path.name
    return file_stem(path.stem or "photo") + re.sub(r"[^.\w]", "", path.suffix, flags=re.ASCII)[:6]
