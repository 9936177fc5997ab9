"""What an output folder holds already, in SQLite, so that memory does not grow with the run."""

import json
import os
import re
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import chain, count
from pathlib import Path

from everseg.bulk.sources import Source
from everseg.bulk.video import Frame
from everseg_cascade.classes.names import file_stem, name_key
from everseg_cascade.errors import ConflictError, UnreadableError

_FILE = ".everseg-predict.sqlite"
_SCHEMA = """
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS run (id INTEGER PRIMARY KEY, settings TEXT, finished INTEGER);
    CREATE TABLE IF NOT EXISTS images (
        location BLOB PRIMARY KEY, version TEXT, answer TEXT, stem TEXT, stem_key TEXT UNIQUE
    );
    CREATE TABLE IF NOT EXISTS names (location BLOB PRIMARY KEY, source TEXT);
    CREATE TEMP TABLE seen (location BLOB PRIMARY KEY);
"""
_PLAIN_NAME = re.compile(r'[^\0-\x1f\ud800-\udfff<>:"/\\|?*]*[^\0-\x20\ud800-\udfff<>:"/\\|?*.]')
_MAX_NAME_BYTES = 150


_ADDED_SETTINGS = {"min_confidence": "None", "refine": "False"}
"""As they were in effect for a folder that was begun before they existed."""


class Ledger:
    """A stem is an image's path in the folder, less the ending of each of its pictures."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

        self.dropped_answers = False
        """Whether an earlier run's answers were for other settings."""

    @classmethod
    @contextmanager
    def open(cls, folder: Path, settings: Mapping[str, str], *, resume: bool) -> Iterator["Ledger"]:
        """Earlier answers are kept only if they were made with the same `settings`."""
        path = folder / _FILE
        try:
            with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as database:
                database.executescript(_SCHEMA)
                ledger = cls(database)
                ledger._begin(folder, settings, resume)
                yield ledger
                database.execute("UPDATE run SET finished = 1")
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise ConflictError(f"another run is writing to {folder}") from error
            raise UnreadableError(f"{path}: {error}") from error

    def recall(self, source: Source) -> tuple[str, str] | None:
        """The stem and the answer of `source`, unless it has changed since."""
        self._database.execute("REPLACE INTO seen VALUES (?)", [os.fsencode(source.location)])
        query = "SELECT stem, answer FROM images WHERE location = ? AND version = ?"
        row = self._database.execute(query, (os.fsencode(source.location), source.version))
        return next(row, None)

    def stem_for(self, source: Source) -> str:
        """The one that it had, or one that no other image has, even ignoring letter case."""
        query = "SELECT stem FROM images WHERE location = ?"
        for (stem,) in self._database.execute(query, [os.fsencode(source.location)]):
            return str(stem)
        *folders, name = source.parts
        place = "".join(f"{_safe(folder)}/" for folder in folders)
        numbered = (f"{_safe(name)}-{number}" for number in count(2))
        stems = (place + stem for stem in chain([_safe(Path(name).stem), _safe(name)], numbered))
        query = "SELECT 1 FROM images WHERE stem_key = ?"
        return next(s for s in stems if not self._database.execute(query, [name_key(s)]).fetchone())

    def record(self, source: Source, stem: str, answer: str) -> None:
        row = (os.fsencode(source.location), source.version, answer, stem, name_key(stem))
        self._database.execute("REPLACE INTO images VALUES (?, ?, ?, ?, ?)", row)

        frame = source.frame and [source.frame.index, source.frame.seconds, source.frame.rate]
        names = json.dumps([source.file, source.parts, frame])
        self._database.execute("REPLACE INTO names VALUES (?, ?)", (row[0], names))

    def holds(self, stem: str, other_than: Source) -> bool:
        query = "SELECT 1 FROM images WHERE stem_key = ? AND location != ?"
        row = (name_key(stem), os.fsencode(other_than.location))
        return self._database.execute(query, row).fetchone() is not None

    def earlier(self) -> Iterator[tuple[Source, str, str]]:
        """What earlier runs answered and this one has not met: images, stems and answers."""
        query = """
            SELECT location, source, stem, answer FROM images LEFT JOIN names USING (location)
            WHERE answer NOTNULL AND location NOT IN seen ORDER BY images.rowid
        """
        for stored, names, stem, answer in self._database.execute(query):
            location = os.fsdecode(stored)
            file, parts, frame = json.loads(names) if names else (location, [location], None)
            frame = frame and Frame(frame[0], frame[1], frame[2], b"")
            yield Source(file, location, tuple(parts), frame=frame), stem, answer

    def _begin(self, folder: Path, settings: Mapping[str, str], resume: bool) -> None:
        database = self._database
        stored, finished = next(database.execute("SELECT settings, finished FROM run"), ("{}", 1))
        before = {k: v for k, v in _ADDED_SETTINGS.items() if k in settings} | json.loads(stored)
        has_answers = database.execute("SELECT 1 FROM images WHERE version NOTNULL").fetchone()
        if resume and before != settings and has_answers and not finished:
            changes = [
                f"{name} was {before.get(name)} and is now {value}"
                for name, value in settings.items()
                if before.get(name) != value
            ]
            raise ConflictError(
                f"{folder} holds an unfinished run, but {'; '.join(changes)}: "
                "go on with the old settings, or give --restart"
            )
        if not resume or before != settings:
            self.dropped_answers = resume and bool(has_answers)
            # The stems stay taken, since their pictures are still there.
            database.execute("UPDATE images SET version = NULL, answer = NULL")
        database.execute("REPLACE INTO run VALUES (1, ?, 0)", [json.dumps(settings)])


def _safe(name: str) -> str:
    """A key in S3 may be any text, such as `..`, and a file's name any bytes."""
    if _PLAIN_NAME.fullmatch(name) and len(name.encode()) <= _MAX_NAME_BYTES:
        return name
    return file_stem(ascii(name)[1:-1] + "?")
