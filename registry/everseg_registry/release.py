"""A release: everything that an answer depends on, by digest."""

from datetime import datetime
from typing import Annotated

from pydantic import StringConstraints

from everseg_cascade.base_model import ImmutableModel
from everseg_cascade.classes.names import name_key
from everseg_cascade.errors import NotFoundError
from everseg_cascade.networks.backbone import NetworkSpec

RELEASE_FORMAT = 1
ARBITER_PREFIX = "arbiter/"
MAX_NOTE_LENGTH = 1000

Digest = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]


class ClassEntry(ImmutableModel):
    name: str
    id: int
    """Its value in label maps. Never 0, and never given to another name."""
    layer: str
    version: int
    digest: Digest


class BackboneEntry(ImmutableModel):
    network: NetworkSpec
    identity: str
    blobs: dict[str, Digest]


class Release(ImmutableModel):
    format: int = RELEASE_FORMAT
    number: int
    parent: int | None
    time: datetime
    change: str
    """What changed."""
    note: str
    """Why, in the publisher's words."""
    job: str | None = None
    """The training job that published it."""
    backbone: BackboneEntry
    classes: tuple[ClassEntry, ...]
    artifacts: dict[str, Digest]
    issued: dict[str, tuple[int, int]]
    """The id and the highest version of every name ever registered, by name key."""

    @property
    def digests(self) -> set[str]:
        """Its blobs, apart from the backbone's."""
        return {*(entry.digest for entry in self.classes), *self.artifacts.values()}

    def find(self, which: str | int) -> ClassEntry:
        """A class by its name or its id."""
        key = name_key(which) if isinstance(which, str) else None
        for entry in self.classes:
            if entry.id == which or name_key(entry.name) == key:
                return entry
        raise NotFoundError(f"release {self.number} has no class {which!r}", code="unknown_class")
