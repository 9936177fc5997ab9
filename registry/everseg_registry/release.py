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
    """It overrides the card's."""
    id: int
    """Its value in label maps. Never 0, and never given to another class."""
    layer: str
    version: int
    digest: Digest
    min_confidence: float | None = None
    """It is present above this confidence. None leaves the default."""
    min_instance_confidence: float | None = None
    """The same for each of its instances."""
    min_area: int | None = None
    """Its objects, and its mask's parts, of fewer pixels are dropped."""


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
    """The id of each row. Format 1 leaves them to `row_order`."""


class Artifacts(ImmutableModel):
    """All that is fitted and belongs to no one class."""

    confidence: ConfidenceWeights
    arbiters: dict[str, ArbiterEntry] = {}
    """By layer."""
    taggers: dict[str, Digest] = {}
    """By kind."""

    refiner: RefinerEntry | None = None


class Selection(ImmutableModel):
    """The entries of a class's examples that one version was learned from. Its card holds this."""

    through: int = 0
    without: tuple[int, ...] = ()
    """Those that were set aside by then."""
    digest: str = ""
    """Of the photos and labels that they gave."""

    def __contains__(self, entry: int) -> bool:
        return entry <= self.through and entry not in self._without

    @cached_property
    def _without(self) -> frozenset[int]:
        return frozenset(self.without)


class ExamplesLearned(ImmutableModel):
    live: Selection | None
    """The live version's or, if it names none, the last one's that did. None before any."""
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
    """Why, in the publisher's words."""
    job: str | None = None
    """The training job that published it."""
    backbone: BackboneEntry
    classes: tuple[ClassEntry, ...]
    artifacts: Artifacts
    ids: dict[str, int]
    """By name key, for every name that a class has ever had."""
    versions: dict[int, int]
    """By id, the highest version ever given out; 0 for a class that has none yet."""
    examples: dict[int, ExamplesLearned] = {}
    """By id, for the classes that keep any."""
    digest: str = Field(default="", exclude=True)
    """Of its stored file. It tells two releases of one number apart."""

    @property
    def class_blobs(self) -> dict[str, str]:
        """By digest, what each blob is that loading the release reads, apart from the networks."""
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
        """The same for its networks. They are large, and a replica reads only what it runs."""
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
        """Called on the newest release, with the one that the maker of a change saw."""
        if if_release is not None and if_release != self.number:
            raise stale_release(if_release, self.number, self.change)


def release_ref(which: int | str) -> ReleaseRef:
    """As typed on a command line, a number is text too."""
    return int(which) if isinstance(which, str) and re.fullmatch(r"-?[0-9]{1,99}", which) else which


def stale_release(seen: int, newest: int, change: str) -> ConflictError:
    message = f"nothing was changed: the newest release is {newest} ({change}), not {seen}"
    return ConflictError(message, code="stale_release")
