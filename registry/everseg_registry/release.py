"""A release: everything that an answer depends on. `formats` says how it is stored."""

import re
from datetime import datetime
from functools import cached_property
from typing import Annotated

from pydantic import Field, StringConstraints

from everseg_cascade.classes.confidence import ConfidenceWeights
from everseg_cascade.networks.backbone import NetworkSpec
from everseg_cascade.networks.refiner_files import RefinerSpec
from everseg_core.base_model import ImmutableModel
from everseg_core.errors import ConflictError, NotFoundError
from everseg_core.names import name_key

RELEASE_FORMAT = 4
MAX_NOTE_LENGTH = 1000

Digest = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]
ReleaseRef = Annotated[int | str, Field(union_mode="left_to_right")]
"""A release's number, or an alias."""


class ClassEntry(ImmutableModel):
    name: str
    """The class's name, which overrides the one on its card."""
    id: int
    """The class's value in label maps. Never 0, and never given to another class."""
    layer: str
    version: int
    digest: Digest
    min_confidence: float | None = None
    """The class is present above this confidence. None means the default."""
    min_instance_confidence: float | None = None
    """An instance is listed above this confidence. None means the default."""
    min_area: int | None = None
    """Objects and mask parts with fewer pixels are dropped."""


class BackboneEntry(ImmutableModel):
    network: NetworkSpec
    identity: str
    blobs: dict[str, Digest]


class RefinerEntry(ImmutableModel):
    spec: RefinerSpec
    blobs: dict[str, Digest]
    ranker: Digest
    """The shared ranker of instances, which was fitted to this refiner's proposals."""


class ArbiterEntry(ImmutableModel):
    digest: Digest
    classes: tuple[int, ...] | None
    """The class id of each row. None in format 1, where `row_order` gives them."""


class Artifacts(ImmutableModel):
    """The fitted parts of a release that belong to no single class."""

    confidence: ConfidenceWeights
    arbiters: dict[str, ArbiterEntry] = {}
    """Each layer's arbiter."""
    taggers: dict[str, Digest] = {}
    """The digest of each tagger, by kind."""

    refiner: RefinerEntry | None = None


class Selection(ImmutableModel):
    """The example log entries that one version was learned from. Stored on its card."""

    through: int = 0
    without: tuple[int, ...] = ()
    """The entries up to `through` that were set aside at the time."""
    digest: str = ""
    """A digest of the selected photos and labels."""

    def __contains__(self, entry: int) -> bool:
        return entry <= self.through and entry not in self._without

    @cached_property
    def _without(self) -> frozenset[int]:
        return frozenset(self.without)


class ExamplesLearned(ImmutableModel):
    live: Selection | None
    """The live version's selection, or else the latest earlier one. None if there is none."""
    newest: int
    """The last entry that any version has learned from. A rollback does not lower it."""


class Release(ImmutableModel):
    format: int = RELEASE_FORMAT
    number: int
    parent: int | None
    parent_digest: Digest | None = None
    time: datetime
    change: str
    """What changed."""
    note: str
    """The publisher's reason for the change."""
    job: str | None = None
    """The training job that published it."""
    backbone: BackboneEntry
    classes: tuple[ClassEntry, ...]
    artifacts: Artifacts
    ids: dict[str, int]
    """The class id for the `name_key` of every name that a class has ever had."""
    versions: dict[int, int]
    """The highest version ever issued for each class id, or 0 if it has none yet."""
    examples: dict[int, ExamplesLearned] = {}
    """What each class that keeps examples was learned from, by class id."""
    digest: str = Field(default="", exclude=True)
    """The stored file's digest, which distinguishes two releases with the same number."""

    @property
    def class_blobs(self) -> dict[str, str]:
        """A description of each blob that the release loads, by digest, except the networks."""
        arbiters, taggers = self.artifacts.arbiters.items(), self.artifacts.taggers.items()
        refiner = self.artifacts.refiner
        return {
            **{entry.digest: f"the class {entry.name!r}" for entry in self.classes},
            **{entry.digest: f"the arbiter of layer {layer!r}" for layer, entry in arbiters},
            **{digest: f"the {kind.upper()} tagger" for kind, digest in taggers},
            **({refiner.ranker: "the instance ranker"} if refiner else {}),
        }

    @property
    def network_blobs(self) -> dict[str, str]:
        """Like `class_blobs`, for the networks. They are large, so replicas read them on demand."""
        networks = {"backbone": self.backbone, "refiner": self.artifacts.refiner}
        return {
            digest: f"the {name}'s {part}"
            for name, network in networks.items()
            for part, digest in (network.blobs if network else {}).items()
        }

    def find(self, which: str | int) -> ClassEntry:
        """A class by its name or its id."""
        entry = self.holder_of(which) if isinstance(which, str) else self.with_id(which)
        if entry is not None and (
            isinstance(which, int) or name_key(entry.name) == name_key(which)
        ):
            return entry
        renamed = "" if entry is None else f"; it is now {entry.name!r}"
        message = f"release {self.number} has no class {which!r}{renamed}"
        raise NotFoundError(message, code="unknown_class")

    def holder_of(self, name: str) -> ClassEntry | None:
        """The class that has this name, or once had it."""
        return self.with_id(self.ids.get(name_key(name), 0))

    def with_id(self, class_id: int) -> ClassEntry | None:
        return next((entry for entry in self.classes if entry.id == class_id), None)

    def require_newest(self, if_release: int | None) -> None:
        """Raise unless `if_release`, the release that the caller saw, is None or this one."""
        if if_release is not None and if_release != self.number:
            raise stale_release(if_release, self.number, self.change)


def release_ref(which: int | str) -> ReleaseRef:
    """Parse a release reference: digits are a number, and other text is an alias."""
    return int(which) if isinstance(which, str) and re.fullmatch(r"-?[0-9]{1,99}", which) else which


def stale_release(seen: int, newest: int, change: str) -> ConflictError:
    message = f"nothing was changed: the newest release is {newest} ({change}), not {seen}"
    return ConflictError(message, code="stale_release")
