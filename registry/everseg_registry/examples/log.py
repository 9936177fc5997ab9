"""A class's examples are a log. Each change appends an entry; only forgetting takes any out."""

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from pydantic import Field

from everseg_core.base_model import ImmutableModel
from everseg_registry.examples.model import Example, StoredExample
from everseg_registry.release import Digest


class Forgetting(ImmutableModel):
    photos: tuple[Digest, ...]
    batch: int | None = None
    """If set, forget only this batch's labels, and any photo that is left with none."""


class LogEntry(ImmutableModel):
    format: Literal[3, 4] = 4
    class_name: str = ""
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    examples: tuple[StoredExample, ...] = ()
    by_hand: bool = False
    """Whether this is a manual edit, as opposed to a batch given to `learn`."""
    refused: tuple[int, ...] = ()
    """The entries that the gate set aside."""
    forgotten: Forgetting | None = None


class Format2Snapshot(ImmutableModel):
    """A whole example set, as format 2 wrote at each change. It replaces all earlier entries."""

    name: str
    examples: tuple[Example, ...]


def read_entry(data: bytes) -> LogEntry | Format2Snapshot | None:
    """Parse a log entry. Return None for an old snapshot that forgetting has emptied."""
    if not data:
        return None
    fields = json.loads(data)
    return (LogEntry if "format" in fields else Format2Snapshot).model_validate(fields)


@dataclass
class Log:
    """The state that results from replaying a log's entries."""

    name: str = ""
    """The class's name when the last entry was written."""
    version: int = 0
    """The number of the last entry."""
    history: dict[str, list[StoredExample]] = field(default_factory=dict)
    """Each photo's successive labels, oldest first."""
    by_hand: set[int] = field(default_factory=set)
    refused: set[int] = field(default_factory=set)
    """`by_hand` and `refused` hold entry numbers."""
    last_batch: int = 0
    last_batch_version: int = 0
    """The last entry that added to `last_batch`."""
    forgotten: dict[str, datetime] = field(default_factory=dict)
    """When each photo was last forgotten."""
    unerased: list[StoredExample] = field(default_factory=list)
    """Forgotten examples that are not yet erased from their entries."""
    snapshot: Format2Snapshot | None = None
    snapshot_version: int = 0

    def apply(self, version: int, entry: LogEntry | Format2Snapshot | None) -> None:
        if isinstance(entry, Format2Snapshot):
            self.history.clear()
            self.name, self.snapshot, self.snapshot_version = entry.name, entry, version
            self.refused = {one.version for one in entry.examples if one.state == "refused"}
            for one in sorted(entry.examples, key=lambda one: one.version):
                self._add(StoredExample(**dict(one)))
        elif entry is not None:
            self.name = entry.class_name
            self.refused.update(entry.refused)
            self.by_hand.update([version] * entry.by_hand)
            for example in entry.examples:
                self._add(example)
            if entry.forgotten is not None:
                self._forget(entry.forgotten, entry.time)
        self.version = version

    def _add(self, example: StoredExample) -> None:
        self.history.setdefault(example.photo, []).append(example)
        if example.batch >= self.last_batch and not example.removed:
            self.last_batch, self.last_batch_version = example.batch, example.version

    def _forget(self, forgetting: Forgetting, time: datetime) -> None:
        for photo in forgetting.photos:
            self.forgotten[photo] = time
            for one in self.history.pop(photo, []):
                if forgetting.batch in {None, one.batch}:
                    self.unerased.append(one)
                else:
                    self.history.setdefault(photo, []).append(one)
