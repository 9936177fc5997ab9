"""Examples in the store. Each class has a numbered log.

examples/photos/<digest>              shared by all classes
examples/labels/<digest>
examples/sets/<class>/00000001.json   an entry
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pydantic_core import to_json

from everseg_core.media.stamps import unstamped
from everseg_core.parallel import map_ahead
from everseg_registry.blobs import digest_of
from everseg_registry.errors import DamagedError
from everseg_registry.examples.log import Log, LogEntry, read_entry
from everseg_registry.examples.model import Labels, StoredExample
from everseg_registry.examples.readings import as_kept
from everseg_registry.numbered import NumberedLog, numbers_by_folder
from everseg_registry.stores import Store, read

_PHOTOS, _LABELS, _LOGS = "examples/photos", "examples/labels", "examples/sets"
_FORGOTTEN_IN_FORMAT_2 = "examples/forgotten"
_THREADS = 8
_DELETE_BATCH_SIZE = 32

Contents = Mapping[str, bytes | Path]
"""Photos and labels, by digest."""
Going = Mapping[str, Container[StoredExample]]
"""Examples that are about to be forgotten but are still in their log, by log folder."""


@dataclass
class _CachedLog:
    log: Log = field(default_factory=Log)
    stamp: str | None = None
    """The store's version of the last entry. It changes if a backup is restored."""
    lock: threading.RLock = field(default_factory=threading.RLock)


def log_folder(key: str) -> str:
    """The folder of a class's log. `key` is the first name key that the class ever had."""
    return f"{_LOGS}/{digest_of(key.encode())[:32]}"


class ExampleStore:
    """Reads and writes examples. It caches each log, and reads only the new entries."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._followed: dict[str, _CachedLog] = {}

    def folders(self) -> list[str]:
        return list(numbers_by_folder(self._store, _LOGS))

    @contextmanager
    def log(self, folder: str) -> Iterator[Log]:
        """Yield the up-to-date log, locked against other threads until the block ends."""
        followed = self._followed.setdefault(folder, _CachedLog())
        entries = NumberedLog(self._store, folder)
        with followed.lock:
            log, known = followed.log, followed.log.version
            if not known or entries.version(known) != followed.stamp:
                log = followed.log = self._replayed(folder)
                known = 0
            while entries.has(version := log.version + 1):
                log.apply(version, entries.parse(version, read_entry))
            if log.version != known:
                followed.stamp = entries.version(log.version)
            yield log

    def append(
        self,
        folder: str,
        name: str,
        entry_for: Callable[[Log], LogEntry | None],
        contents: Contents,
    ) -> None:
        """Append the entry that `entry_for` returns. If another writer wins, call it again."""
        while True:
            with self.log(folder) as log:
                entry, version = entry_for(log), log.version + 1
            if entry is None:
                return
            examples = tuple(one.model_copy(update={"version": version}) for one in entry.examples)
            entry = entry.model_copy(update={"class_name": name, "examples": examples})
            self._put(_keys(examples), contents)
            if NumberedLog(self._store, folder).create(version, to_json(entry)):
                self._put(_keys(examples), contents)  # A concurrent deletion may have removed them.
                return

    def photo(self, example: StoredExample) -> bytes:
        return as_kept(self._content(f"{_PHOTOS}/{example.photo}"), example)

    def labels(self, example: StoredExample) -> Labels | None:
        if example.labels is None:
            return None
        return Labels.model_validate_json(self._content(f"{_LABELS}/{example.labels}"))

    def contents(self, example: StoredExample) -> tuple[bytes, Labels | None]:
        return self.photo(example), self.labels(example)

    def forgotten(self) -> set[str]:
        """The photos that were forgotten and that no class holds any more."""
        return self.ever_forgotten() - self._photos_in(lambda log: log.history)

    def ever_forgotten(self) -> set[str]:
        """The photos that any class has forgotten, even if another still holds them."""
        earlier = {key.rpartition("/")[2] for key in self._store.keys(_FORGOTTEN_IN_FORMAT_2)}
        return earlier | self._photos_in(lambda log: log.forgotten)

    def delete_unused(self, going: Going | None = None) -> int:
        """Delete the photos and labels that no log refers to. Return the number of photos."""
        stored = {*self._store.keys(_PHOTOS), *self._store.keys(_LABELS)}
        unused = sorted(stored - self._in_use(going or {}))
        deleted: set[str] = set()
        for start in range(0, len(unused), _DELETE_BATCH_SIZE):
            keys, spares = set(unused[start : start + _DELETE_BATCH_SIZE]), {}
            for key in keys:
                with suppress(DamagedError):
                    spares[key.rpartition("/")[2]] = self._content(key)
                self._store.delete(key)
            # Restore any that a concurrent writer has just added. That writer does the same.
            self._put(added := keys & self._in_use(going or {}), spares)
            deleted |= keys - added
        return sum(key.startswith(_PHOTOS) for key in deleted)

    def erase(self, folder: str, examples: Iterable[StoredExample]) -> None:
        """Rewrite the entries that name these forgotten examples."""
        with self.log(folder) as log:
            snapshot = log.snapshot_version
        entries, gone = NumberedLog(self._store, folder), defaultdict(set)
        for one in examples:
            gone[max(one.version, snapshot)].add((one.photo, one.version))
        if snapshot in gone:  # Earlier snapshots hold these examples too.
            for version in entries.numbers():
                if version < snapshot and entries.read(version):
                    entries.rewrite(version, b"")
        for version, these in gone.items():
            if entry := entries.parse(version, read_entry):
                left = tuple(one for one in entry.examples if (one.photo, one.version) not in these)
                entries.rewrite(version, to_json(entry.model_copy(update={"examples": left})))
        self._followed.pop(folder, None)

    def faults(self) -> tuple[int, list[str]]:
        """Return the number of photos, and a description of each damaged file."""
        owners: dict[str, str] = {}
        faults = []
        for folder in self.folders():
            try:
                log = self._replayed(folder)
            except DamagedError as error:
                faults.append(str(error))
                continue
            for one in (one for labels in log.history.values() for one in labels):
                owners |= dict.fromkeys(_keys([one]), f"the example {one.name} of {log.name!r}")
        for key, owner in owners.items():
            try:
                self._content(key)
            except DamagedError as error:
                faults.append(f"{error}: {owner}")
        return sum(key.startswith(_PHOTOS) for key in owners), faults

    def _replayed(self, folder: str) -> Log:
        entries, log, emptied = NumberedLog(self._store, folder), Log(), 0
        parse, versions = partial(entries.parse, parser=read_entry), range(1, entries.last() + 1)
        for version, entry in enumerate(map_ahead(parse, versions, _THREADS), 1):
            emptied = emptied if entry else version
            log.apply(version, entry)
        if emptied > log.snapshot_version:
            raise DamagedError(f"{entries.key(emptied)} is corrupt")
        return log

    def _content(self, key: str) -> bytes:
        try:
            data = read(self._store, key)
        except FileNotFoundError as error:
            raise DamagedError(f"{key} is missing") from error
        if not key.endswith(digest_of(data)):
            raise DamagedError(f"{key} is corrupt")
        return data

    def _put(self, keys: Iterable[str], contents: Contents) -> None:
        def put(key: str) -> None:
            content = contents.get(key.rpartition("/")[2])
            if content is not None and not self._store.exists(key):
                data = content if isinstance(content, bytes) else content.read_bytes()
                self._store.create(key, unstamped(data)[0])

        list(map_ahead(put, keys, _THREADS))

    def _photos_in(self, part: Callable[[Log], Iterable[str]]) -> set[str]:
        photos: set[str] = set()
        for folder in self.folders():
            with suppress(DamagedError), self.log(folder) as log:
                photos.update(part(log))
        return photos

    def _in_use(self, going: Going) -> set[str]:
        keys: set[str] = set()
        for folder in self.folders():
            with self.log(folder) as log:
                named = (one for labels in log.history.values() for one in labels)
                keys |= _keys(one for one in named if one not in going.get(folder, ()))
        return keys


def _keys(examples: Iterable[StoredExample]) -> set[str]:
    return {
        f"{folder}/{digest}"
        for one in examples
        for folder, digest in ((_PHOTOS, one.photo), (_LABELS, one.labels))
        if digest
    }
