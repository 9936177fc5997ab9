"""All changes to files in the output folder, made so that nobody's work is overwritten.

The ledger holds the digest of every file that a run wrote. A file with no digest is someone else's,
and a file that differs from its digest was edited.
"""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from itertools import count
from pathlib import Path

from everseg._files import digest_at
from everseg.bulk.ledger import Ledger
from everseg_core.atomic import atomic_write
from everseg_core.errors import ConflictError

_SCHEMA = """
    CREATE TABLE IF NOT EXISTS files (name TEXT PRIMARY KEY, stem TEXT, digest TEXT, before TEXT);
    CREATE INDEX IF NOT EXISTS files_by_stem ON files (stem);
"""
"""`before` is a file's digest while it is being replaced, in case the run is killed then."""
_DIGESTS_FROM_THE_START = 1
_DIGESTS_SINCE_LATER = 2
"""The ledger's `user_version`: whether every file in the folder had its digest recorded."""

logger = logging.getLogger(__name__)


class State(Enum):
    OURS = auto()
    """Written by everseg and unchanged, or absent."""
    EDITED = auto()
    FOREIGN = auto()
    UNKNOWN = auto()
    """Unrecorded, in a folder that was created before digests were kept."""


class OutputFolder:
    """The output folder. Files are named by their relative paths, with forward slashes."""

    def __init__(self, path: Path, ledger: Ledger) -> None:
        self.path, self._database = path, ledger.database
        self._database.executescript(_SCHEMA)
        [(version,)] = self._database.execute("PRAGMA user_version")
        if not version:
            version = _DIGESTS_SINCE_LATER if ledger.has_run else _DIGESTS_FROM_THE_START
            self._database.execute(f"PRAGMA user_version = {version}")
        self._unrecorded = State.UNKNOWN if version == _DIGESTS_SINCE_LATER else State.FOREIGN

    def wrote(self, name: str) -> bool:
        return self._recorded(name) is not None

    def names_of(self, stem: str) -> list[str]:
        """The files that were written for one image."""
        rows = self._database.execute("SELECT name FROM files WHERE stem = ?", [stem])
        return [name for (name,) in rows]

    def state(self, name: str) -> State:
        if (digest := digest_at(self.path / name)) is None:
            return State.OURS
        if (recorded := self._recorded(name)) is None:
            return self._unrecorded
        # A power loss can leave our file empty. But an empty label file is a deliberate negative.
        is_lost = digest == hashlib.sha256().hexdigest() and not name.endswith(".txt")
        return State.OURS if digest in recorded or is_lost else State.EDITED

    def require(self, name: str) -> None:
        """Refuse the run, unless this file may be replaced."""
        if (state := self.state(name)) in {State.EDITED, State.FOREIGN}:
            what = "was edited" if state is State.EDITED else "is a file that everseg did not write"
            raise ConflictError(f"{self.path / name} {what}: move it, or choose another --out")

    def write(self, name: str, data: bytes, stem: str | None = None) -> None:
        """Write a file, unless the existing one was edited."""
        digest = hashlib.sha256(data).hexdigest()
        if digest_at(self.path / name) != digest:
            with self.draft(name, stem) as draft:
                draft.write_bytes(data)
        elif self.wrote(name) or self._unrecorded is State.UNKNOWN:
            self._record(name, stem, digest, None)

    @contextmanager
    def draft(self, name: str, stem: str | None = None) -> Iterator[Path]:
        """Yield a path to write to. The file gets its real name once it is complete."""
        if self.state(name) is State.FOREIGN:
            self.require(name)
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{hashlib.sha256(name.encode()).hexdigest()[:16]}.everseg-draft")

        def place(draft: Path, path: Path) -> None:
            if self._make_way(name):
                self._record(name, stem, digest := digest_at(draft), digest_at(path))
                draft.replace(path)
                self._record(name, stem, digest, None)

        with atomic_write(path, draft, place):
            yield draft

    @contextmanager
    def growing(self, name: str) -> Iterator[Callable[[bytes], None]]:
        """Yield an append function. Appends are recorded, so a killed run still owns the file."""

        def append(data: bytes) -> None:
            before, length = running.hexdigest(), file.tell()
            running.update(data)
            self._record(name, None, running.hexdigest(), before)
            try:
                while data:
                    data = data[file.write(data) :]
            except OSError:
                file.truncate(length)  # A full disk may leave half a line.
                raise

        self.require(name)
        self.write(name, b"")
        running = hashlib.sha256()
        with (self.path / name).open("ab", buffering=0) as file:
            yield append
        self._record(name, None, running.hexdigest(), None)

    def remove(self, name: str) -> None:
        """Delete a file if everseg wrote it and nobody has edited it."""
        if self.state(name) is State.OURS:
            (self.path / name).unlink(missing_ok=True)
            self._database.execute("DELETE FROM files WHERE name = ?", [name])
            if "/" in name:
                with suppress(OSError):
                    (self.path / name).parent.rmdir()

    def set_aside(self, name: str, why: str) -> None:
        if (path := self.path / name).exists():
            names = (path.with_name(f"{path.name}.earlier-{number}") for number in count(1))
            kept = path.rename(next(name for name in names if not os.path.lexists(name)))
            logger.warning("%s, so %r was renamed to %r", why, str(path), kept.name)

    def _make_way(self, name: str) -> bool:
        state = self.state(name)
        if state is State.UNKNOWN:
            self.set_aside(name, "an older everseg kept no record of edits")
        elif state is not State.OURS:
            logger.warning("%r was edited, and is left as it is", str(self.path / name))
        return state in {State.OURS, State.UNKNOWN}

    def _recorded(self, name: str) -> tuple[str | None, ...] | None:
        query = "SELECT digest, before FROM files WHERE name = ?"
        with suppress(UnicodeEncodeError):  # We never write an undecodable name.
            return next(self._database.execute(query, [name]), None)
        return None

    def _record(self, name: str, stem: str | None, digest: str | None, before: str | None) -> None:
        self._database.execute(
            "REPLACE INTO files VALUES (?, ?, ?, ?)", (name, stem, digest, before)
        )
