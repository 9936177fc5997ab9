"""Examples in the store. Like releases, a set's versions are numbered and created once.

examples/photos/<digest>            shared by all classes
examples/labels/<digest>
examples/sets/<class>/00000001.json the highest is the set; old ones are emptied
examples/forgotten/<digest>         empty; tells each machine to clear that photo's cached features
"""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic_core import to_json

from everseg_cascade.parallel import map_ahead
from everseg_registry.blobs import digest_of
from everseg_registry.errors import DamagedError
from everseg_registry.examples.model import Example, ExampleSet, Labels
from everseg_registry.feature_cache import FeatureCache
from everseg_registry.stores import Store, read

_PHOTOS, _LABELS = "examples/photos", "examples/labels"
_SETS, _FORGOTTEN = "examples/sets", "examples/forgotten"
_VERSIONS_KEPT = 4
"""So that a backup which is copied while a set changes still finds one."""

Contents = Mapping[str, bytes | Path]
"""Photos and labels, by digest."""


class ExampleStore:
    def __init__(self, store: Store) -> None:
        self._store = store

    def sets(self) -> dict[str, ExampleSet]:
        """By folder, those that hold anything."""
        folders = dict.fromkeys(key.rpartition("/")[0] for key in self._store.keys(_SETS))
        return {
            folder: kept for folder in folders if (kept := self._read(folder)) and kept.examples
        }

    def read(self, key: str, name: str) -> ExampleSet:
        """`key` is the first name key that the class ever had, and `name` what it is called now."""
        kept = self._read(_folder(key))
        return ExampleSet(name=name) if kept is None else kept.model_copy(update={"name": name})

    def change(
        self, key: str, name: str, edit: Callable[[ExampleSet], ExampleSet], contents: Contents
    ) -> ExampleSet:
        """Apply `edit`; on losing a race, to the winner's set, until it lands."""
        folder = _folder(key)
        while (after := edit(before := self.read(key, name))) is not before:
            new = _keys(after) - _keys(before)
            self._put(new, contents)
            if self._store.create(_version_key(folder, after.version), to_json(after)):
                self._put(new, contents)  # Another class may have been forgetting one of them.
                self._tidy(folder, before, after)
                break
        return after

    def photo(self, example: Example) -> bytes:
        return self._content(f"{_PHOTOS}/{example.photo}")

    def labels(self, example: Example) -> Labels | None:
        if example.labels is None:
            return None
        return Labels.model_validate_json(self._content(f"{_LABELS}/{example.labels}"))

    def forgotten(self) -> list[str]:
        return [key.rpartition("/")[2] for key in self._store.keys(_FORGOTTEN)]

    def faults(self) -> tuple[int, list[str]]:
        """How many photos there are, and what is damaged."""
        owners: dict[str, str] = {}
        faults = []
        for folder in dict.fromkeys(key.rpartition("/")[0] for key in self._store.keys(_SETS)):
            try:
                kept = self._read(folder)
            except DamagedError as error:
                faults.append(str(error))
                continue
            for one in kept.examples if kept else ():
                owners |= dict.fromkeys(
                    _keys_of(one), f"the example {one.name} of {kept and kept.name!r}"
                )
        for key, owner in owners.items():
            try:
                self._content(key)
            except DamagedError as error:
                faults.append(f"{error}: {owner}")
        return sum(key.startswith(_PHOTOS) for key in owners), faults

    def _read(self, folder: str) -> ExampleSet | None:
        tried = None
        while keys := self._store.keys(folder):
            try:
                return ExampleSet.model_validate_json(read(self._store, keys[-1]))
            except ValueError as error:  # It may have been emptied since the listing.
                if keys[-1] == tried:
                    raise DamagedError(f"{tried} is corrupt") from error
                tried = keys[-1]
        return None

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
            digest = key.rpartition("/")[2]
            if digest in contents and not self._store.exists(key):
                content = contents[digest]
                self._store.create(
                    key, content if isinstance(content, bytes) else content.read_bytes()
                )
                if key.startswith(_PHOTOS):
                    self._store.delete(f"{_FORGOTTEN}/{digest}")

        list(map_ahead(put, keys, 8))

    def _tidy(self, folder: str, before: ExampleSet, after: ExampleSet) -> None:
        gone = _keys(before) - _keys(after)
        is_forgetting = any(key.startswith(_PHOTOS) for key in gone)
        # Old versions hold file names, which go with their photos.
        oldest = max(after.version - _VERSIONS_KEPT, 1)
        for version in range(
            oldest, after.version if is_forgetting else after.version - _VERSIONS_KEPT + 1
        ):
            self._store.overwrite(_version_key(folder, version), b"")
        if gone:
            self._delete(gone - self._in_use())

    def _delete(self, keys: set[str]) -> None:
        """Someone may add one meanwhile. Then either they put it back afterwards, or this does."""
        with TemporaryDirectory(prefix="everseg-") as scratch:
            spares = {
                digest: Path(scratch, digest) for digest in (k.rpartition("/")[2] for k in keys)
            }
            for key in keys:
                digest = key.rpartition("/")[2]
                try:
                    spares[digest].write_bytes(self._content(key))
                except DamagedError:
                    del spares[digest]
                if key.startswith(_PHOTOS):
                    self._store.overwrite(f"{_FORGOTTEN}/{digest}", b"")
                self._store.delete(key)
            if keys:
                self._put(keys & self._in_use(), spares)
        FeatureCache().forget(key.rpartition("/")[2] for key in keys if key.startswith(_PHOTOS))

    def _in_use(self) -> set[str]:
        return set().union(*map(_keys, self.sets().values()))


def _folder(key: str) -> str:
    return f"{_SETS}/{digest_of(key.encode())[:32]}"


def _version_key(folder: str, version: int) -> str:
    return f"{folder}/{version:08}.json"


def _keys(kept: ExampleSet) -> set[str]:
    return {key for one in kept.examples for key in _keys_of(one)}


def _keys_of(one: Example) -> list[str]:
    return [f"{_PHOTOS}/{one.photo}", *([f"{_LABELS}/{one.labels}"] if one.labels else [])]
