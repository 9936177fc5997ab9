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
"""`positive` is an image-level label, with no mask. `unlabelled` is waiting for labels."""
ExampleState = Literal["pending", "accepted", "refused", "replaced", "removed"]
"""`pending` is new or changed, and `accepted` is in the live version. The rest are set aside:
`refused` by the gate, `replaced` by a rollback or a fresh start, and `removed` by hand."""
MAX_OBJECTS = 100_000


class Labels(ImmutableModel):
    """The labels of one class in one photo. Every mask has the size of the upright image."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    objects: tuple[Rle, ...] = Field(default=(), max_length=MAX_OBJECTS)
    separate: bool = True
    """Whether each mask is one instance. If not, only their union has a meaning."""
    void: Rle | None = None
    """Pixels to ignore in training and scoring."""
    rejected: Rle | None = None
    """Regions marked as not the class."""


class StoredExample(ImmutableModel):
    """One photo with one set of labels. Relabelling the photo makes a new example."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    photo: Digest
    name: str
    """The name of the photo's original file."""
    kind: Kind
    labels: Digest | None = None
    """The digest of its `Labels`. For a negative or unlabelled photo, they may hold only `void`."""
    correction: bool = False
    """A correction is never dropped by a limit, and training suppresses its false positives."""
    removed: bool = Field(default=False, exclude_if=lambda removed: not removed)
    """The photo is out of use, with all its earlier labels, until it is labelled again."""
    collected: bool = Field(default=False, exclude_if=lambda collected: not collected)
    """A server collected the photo, because the class was uncertain about it."""
    reading: Reading | None = Field(default=None, exclude_if=lambda reading: reading is None)
    """Which of the photo's channels the class sees, and in what range."""
    batch: int = 0
    version: int = 0
    """The number of the log entry that holds it. An edit must quote this number."""

    @property
    def is_waiting(self) -> bool:
        """Whether a collected photo is waiting for an answer in Review."""
        return self.collected and self.kind == "unlabelled" and not self.removed


class Example(StoredExample):
    state: ExampleState

    @property
    def is_set_aside(self) -> bool:
        return self.state in {"refused", "replaced", "removed"}

    @property
    def is_passed_over(self) -> bool:
        """Whether it was set aside with its batch, so that the photo's earlier labels apply."""
        return self.is_set_aside and not self.removed


class LabelledExample(ImmutableModel):
    example: Example
    width: int
    height: int
    info: PhotoInfo | None = None
    labels: Labels | None
    versions: list[int] = []
    """The version of each set of labels that the photo has had, oldest first."""


class Deletion(ImmutableModel):
    """What a deletion removed, and what remains."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    photos: int = 0
    """The number of photos deleted from the registry."""
    held_by: dict[str, list[str]] = {}
    """The photos that remain because other classes use them: file names, by class."""
    left: list[str] = []
    """Descriptions of other places where copies may remain."""


class ExampleCounts(ImmutableModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    name: str
    version: int
    images: int
    """The number of photos in use that contain the class."""
    negatives: int
    unlabelled: int
    pending: int
    """The number of photos in use that the live version has not learned from."""
    set_aside: dict[int, int]
    """The number of set-aside photos in each batch."""
    removed: int = 0
    """Photos that were set aside by hand."""
    waiting: int = 0
    """The number of unlabelled photos that a server collected."""


class ExampleList(ExampleCounts):
    examples: list[Example]
    """Oldest first. A relabelled photo is listed twice, until its new labels are accepted."""
    deleted: Deletion | None = Field(default=None, exclude_if=lambda deletion: deletion is None)
    """Set only in the response to a deletion."""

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
    """Turn a user's file name into one that is safe on every platform."""
    path = PureWindowsPath(given.encode(errors="replace").decode())
    is_plain = re.fullmatch(r"\w[\w\-. ()]*\w", path.name) and len(path.name.encode()) <= 200
    if is_plain and not is_windows_device(path.name.partition(".")[0]):
        return path.name
    return file_stem(path.stem or "photo") + re.sub(r"[^.\w]", "", path.suffix, flags=re.ASCII)[:6]
