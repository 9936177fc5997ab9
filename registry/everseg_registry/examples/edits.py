"""What can be done to one class's examples. Each change appends one entry to its log."""

from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime
from functools import partial

from pydantic_core import to_json

from everseg_cascade.classes.card import Card
from everseg_core.errors import ConflictError, NotFoundError
from everseg_core.names import check_name, name_key
from everseg_core.options import Reading
from everseg_registry.blobs import digest_of
from everseg_registry.errors import DiskFullError
from everseg_registry.examples.log import Forgetting, Log, LogEntry
from everseg_registry.examples.model import Example, Kind, Labels, StoredExample, file_name
from everseg_registry.examples.states import ExampleSet, States, listed
from everseg_registry.examples.storage import Contents, ExampleStore, log_folder
from everseg_registry.release import Release


class ClassExamples:
    """One class's examples. They follow it through renames, and may exist before it is learned."""

    def __init__(self, store: ExampleStore, release: Release, name: str, live: Card | None) -> None:
        name = check_name(name)
        entry, class_id = release.holder_of(name), release.ids.get(name_key(name), 0)
        self.store, self.name = store, entry.name if entry else name
        first_key = next((key for key, i in release.ids.items() if i == class_id), name_key(name))
        self._folder = log_folder(first_key)
        self._states = partial(States, learned=release.examples.get(class_id), live=live)

    def read(self) -> ExampleSet:
        with self.store.log(self._folder) as log:
            return self._states(log).of_all(self.name)

    def read_at(self, version: int) -> ExampleSet:
        """Read the set, or raise if it is no longer at `version`."""
        with self.store.log(self._folder) as log:
            self._check_version(log, version)
            return self._states(log).of_all(self.name)

    def find(self, photo: str, batch: int | None = None) -> Example:
        """Find a photo's example, with its newest labels or those that it has in `batch`."""
        with self.store.log(self._folder) as log:
            return self._find(log, photo, batch)

    def history(self, photo: str) -> list[Example]:
        """All the labels that a photo has had, oldest first."""
        with self.store.log(self._folder) as log:
            return self._states(log).of_photo(photo)

    def add(
        self, photo: bytes, name: str, reading: Reading | None = None, *, rereads: bool = False
    ) -> Example:
        """Add an unlabelled photo. For a known photo, `rereads` only updates its reading."""
        new = StoredExample(
            photo=digest_of(photo), name=file_name(name), kind="unlabelled", reading=reading
        )

        def entry_for(log: Log) -> LogEntry | None:
            if new.photo not in log.history:
                return self._by_hand(log, new)
            if not rereads or (old := self._find(log, new.photo)).reading == reading:
                return None
            return self._by_hand(log, old.model_copy(update={"reading": reading}))

        self._append(entry_for, {new.photo: photo})
        return self.find(new.photo)

    def reread(self, photos: Collection[str], reading: Reading, seen: int) -> None:
        """Apply `reading` to those of `photos` that are in use. They keep their labels."""

        def entry_for(log: Log) -> LogEntry | None:
            self._check_version(log, seen)
            changed = [
                one.model_copy(update={"reading": reading.over(one.reading or reading)})
                for one in self._states(log).of_all(self.name).current
                if one.photo in photos
                and (one.reading and one.reading.channels) != reading.channels
            ]
            return self._by_hand(log, *changed) if changed else None

        self._append(entry_for)

    def collected(self) -> list[StoredExample]:
        """The photos that servers collected, oldest first, each with its newest labels."""
        with self.store.log(self._folder) as log:
            return _collected(log)

    def collect(self, photo: bytes, name: str, most: int, sent: bytes | None = None) -> bool:
        """Add a photo for review, and return whether it was added.

        It is skipped if `most` are already waiting, the class has it, or any class forgot it.
        `sent` is the original upload, if `photo` was derived from one.
        """
        new = StoredExample(photo=digest_of(photo), name=name, kind="unlabelled", collected=True)
        digests = {new.photo, digest_of(sent or photo)}
        if digests & self.store.ever_forgotten():
            return False
        entry: LogEntry | None = None

        def entry_for(log: Log) -> LogEntry | None:
            nonlocal entry
            is_new = not any(one in log.history or one in log.forgotten for one in digests)
            has_room = sum(one.is_waiting for one in _collected(log)) < most
            entry = self._by_hand(log, new) if is_new and has_room else None
            return entry

        self._append(entry_for, {new.photo: photo})
        return entry is not None

    def label(
        self,
        photo: str,
        seen: int,
        kind: Kind,
        labels: Labels | None,
        *,
        correction: bool,
        removed: bool = False,
    ) -> Example:
        """Relabel a photo. This puts a set-aside photo back in use, unless `removed` is set."""
        data = None if labels is None else to_json(labels)
        update = {"kind": kind, "labels": data and digest_of(data), "correction": correction}
        written: list[int] = []

        def entry_for(log: Log) -> LogEntry:
            new = self._as_seen(log, photo, seen).model_copy(update={**update, "removed": removed})
            written.append(log.version + 1)
            if removed:  # Keep its batch, so that forgetting the batch deletes it too.
                return LogEntry(examples=_in_batch([new], new.batch), by_hand=True)
            return self._by_hand(log, new)

        self._append(entry_for, {digest_of(data): data} if data else {})
        # Return the version that this call wrote. A newer one may hold someone else's labels.
        own = (one for one in self.history(photo) if one.version == written[-1])
        return next(own, None) or self.find(photo)

    def add_batch(
        self,
        choose: Callable[[ExampleSet], Sequence[StoredExample]],
        contents: Contents,
        since: datetime,
    ) -> None:
        """Append the batch that `choose` picks, given the current set.

        Raise if one of its photos was forgotten after `since`, when the run began.
        """

        def entry_for(log: Log) -> LogEntry | None:
            chosen = choose(self._states(log).of_all(self.name))
            if self.has_forgotten(chosen, since):
                raise forgotten_meanwhile(self.name)
            return LogEntry(examples=_in_batch(chosen, log.last_batch + 1)) if chosen else None

        self._append(entry_for, contents)

    def adopt(self, other: ExampleSet) -> int:
        """Fill this empty set with another's photos and newest labels. Return its new version."""
        newest = {one.photo: StoredExample(**dict(one)) for one in other.history}.values()
        if not newest:
            raise NotFoundError(f"{other.name!r} has no examples", code="no_examples")
        written: list[int] = []

        def entry_for(log: Log, by_hand: bool) -> LogEntry | None:
            if log.history and not by_hand:
                raise ConflictError(f"{self.name!r} has examples already", code="name_taken")
            written.append(log.version + 1)
            examples = (one for one in newest if (one.version in other.by_hand) == by_hand)
            return LogEntry(examples=tuple(examples), by_hand=by_hand)

        for by_hand in (False, True):
            self._append(partial(entry_for, by_hand=by_hand))
        return written[-1]

    def respell(self) -> None:
        """Record the class's name in its new letter case."""
        self._append(lambda log: LogEntry() if log.history else None)

    def set_aside(self, entries: Collection[int]) -> None:
        """Mark the log entries that the gate refused."""
        refused = tuple(sorted(entries))
        self._append(lambda log: None if log.refused >= {*refused} else LogEntry(refused=refused))

    def restore(self, batch: int, if_version: int | None = None) -> None:
        """Put a set-aside batch back in use for the next version."""

        def entry_for(log: Log) -> LogEntry:
            self._check_version(log, if_version)
            kept = self._states(log).of_all(self.name)
            aside = [one for one in kept.listed if one.batch == batch and one.is_passed_over]
            if not aside:
                message = f"{self.name!r} has no batch {batch} that is set aside"
                raise NotFoundError(message, code="unknown_batch")
            return LogEntry(examples=_in_batch(aside, batch))

        self._append(entry_for)

    def record_forgetting(
        self, photo: str | None, batch: int | None, if_version: int | None
    ) -> tuple[list[StoredExample], int]:
        """Log that one photo, one batch or all are forgotten. `forgetting.forget` deletes them.

        Return the examples, and how many photos were deleted early to make room on a full disk.
        """
        gone: list[StoredExample] = []

        def record(_: Log) -> LogEntry | None:
            photos = tuple(dict.fromkeys(one.photo for one in gone))
            return LogEntry(forgotten=Forgetting(photos=photos, batch=batch)) if gone else None

        def entry_for(log: Log) -> LogEntry | None:
            if photo is None:
                self._check_version(log, if_version)
            else:
                self._as_seen(log, photo, if_version)
            every = log.history.values() if photo is None else [log.history[photo]]
            gone[:] = [one for labels in every for one in labels if batch in {None, one.batch}]
            if batch is not None and not gone and batch > log.last_batch:
                raise NotFoundError(f"{self.name!r} has no batch {batch}", code="unknown_batch")
            return record(log)

        try:
            self._append(entry_for)
        except DiskFullError:
            deleted = self.store.delete_unused({self._folder: set(gone)})
            self._append(record)
            return gone, deleted
        return gone, 0

    def has_forgotten(self, examples: Iterable[StoredExample], since: datetime) -> bool:
        with self.store.log(self._folder) as log:
            return any(log.forgotten.get(one.photo, since) > since for one in examples)

    def _append(
        self, entry_for: Callable[[Log], LogEntry | None], contents: Contents | None = None
    ) -> None:
        self.store.append(self._folder, self.name, entry_for, contents or {})

    def _by_hand(self, log: Log, *examples: StoredExample) -> LogEntry:
        """Make an entry for a manual edit. Edits share a batch until it is learned or refused."""
        last = log.last_batch_version
        is_open = last in log.by_hand and last > max([self._states(log).newest, *log.refused])
        return LogEntry(examples=_in_batch(examples, log.last_batch + (not is_open)), by_hand=True)

    def _find(self, log: Log, photo: str, batch: int | None = None) -> Example:
        states = self._states(log)
        for one in reversed(list(listed(states.of_photo(photo), states.live))):
            if batch in {None, one.batch}:
                return one
        raise NotFoundError(f"{self.name!r} has no example {photo[:64]!r}", code="unknown_example")

    def _as_seen(self, log: Log, photo: str, seen: int | None) -> Example:
        if (found := self._find(log, photo)).version != seen:
            raise _stale(f"{found.name} is at version {found.version}", seen)
        return found

    def _check_version(self, log: Log, seen: int | None) -> None:
        if seen not in {None, log.version}:
            raise _stale(f"the examples of {self.name!r} are at version {log.version}", seen)


def forgotten_meanwhile(name: str) -> ConflictError:
    return ConflictError(
        f"nothing was published: examples of {name!r} were forgotten while it was being learned",
        code="examples_forgotten",
    )


def _collected(log: Log) -> list[StoredExample]:
    return [labels[-1] for labels in log.history.values() if labels[0].collected]


def _in_batch(examples: Iterable[StoredExample], batch: int) -> tuple[StoredExample, ...]:
    return tuple(StoredExample(**dict(one, batch=batch)) for one in examples)


def _stale(now: str, seen: int | None) -> ConflictError:
    return ConflictError(f"nothing was changed: {now}, not {seen}", code="stale_example")
