"""The ledger: an output folder's record of results, in SQLite so that memory stays constant."""

import json
import os
import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import chain, count
from pathlib import Path
from typing import Any

from everseg.bulk.sources import Source, is_same_version
from everseg.tracking.lines import Line
from everseg_core.errors import ConflictError, UnreadableError
from everseg_core.media.stacks import Page
from everseg_core.media.video import Frame
from everseg_core.names import file_stem, name_key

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
    CREATE TABLE IF NOT EXISTS videos (path BLOB PRIMARY KEY, lines TEXT);
    CREATE TABLE IF NOT EXISTS unfinished (path BLOB PRIMARY KEY);
    CREATE TEMP TABLE met (path BLOB PRIMARY KEY, version TEXT);
"""
_PLAIN_NAME = re.compile(r'[^\0-\x1f\ud800-\udfff<>:"/\\|?*]*[^\0-\x20\ud800-\udfff<>:"/\\|?*.]')
_MAX_NAME_BYTES = 150


class Ledger:
    """Records each image's answer and stem: its output path without the picture's ending."""

    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self._folder, self.database = folder, database

    @classmethod
    @contextmanager
    def open(cls, folder: Path) -> Iterator["Ledger"]:
        path = folder / _FILE
        try:
            with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as database:
                database.executescript(_SCHEMA)
                yield cls(folder, database)
                database.execute("UPDATE run SET finished = 1")
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise ConflictError(f"another run is writing to {folder}") from error
            raise UnreadableError(f"{path}: {error}") from error

    @property
    def has_run(self) -> bool:
        return self.database.execute("SELECT 1 FROM run").fetchone() is not None

    def begin(
        self, settings: Mapping[str, str], defaults: Mapping[str, str], *, resume: bool
    ) -> bool:
        """Start a run, keeping earlier answers if `resume` and the settings match.

        Return whether changed settings discarded any answers.

        `defaults` fill in the settings that did not exist when the folder was created.
        """
        database = self.database
        stored, finished = next(database.execute("SELECT settings, finished FROM run"), ("{}", 1))
        before = {**defaults, **json.loads(stored)}
        if '"min_area"' not in stored and before.get("detail") == "standard":
            before["detail"] = "None"  # The default had that name in version 0.1.
        has_answers = database.execute("SELECT 1 FROM images WHERE version NOTNULL").fetchone()
        if resume and before != settings and has_answers and not finished:
            changes = [
                f"{name} was {before.get(name)} and is now {value}"
                for name, value in settings.items()
                if before.get(name) != value
            ]
            raise ConflictError(
                f"{self._folder} holds an unfinished run, but {'; '.join(changes)}: "
                "go on with the old settings, or give --restart"
            )
        if not resume or before != settings:
            # Keep the stems reserved, since their pictures still exist.
            database.execute("UPDATE images SET answer = NULL, version = NULL")
        database.execute("REPLACE INTO run VALUES (1, ?, 0)", [json.dumps(settings)])
        return resume and before != settings and bool(has_answers)

    def recall(self, source: Source) -> tuple[str, str] | None:
        """The stored stem and answer of `source`, or None if there is none or it has changed."""
        met = (os.fsencode(source.path), source.version)
        self.database.execute("REPLACE INTO met VALUES (?, ?)", met)
        query = """
            SELECT version, stem, answer, source FROM images LEFT JOIN names USING (location)
            WHERE location = ? AND version NOTNULL
        """
        row = self.database.execute(query, [os.fsencode(source.location)]).fetchone()
        if row is None or not is_same_version(row[0], source.version):
            return None
        # An older everseg took a TIFF's channels for pages, and stored no axes.
        is_stale = source.page and len(json.loads(row[3] or "[]")) < len(_names(source))
        return None if is_stale else row[1:3]

    def stem_for(self, source: Source) -> str:
        """The image's existing stem, or a new one that is unique even ignoring letter case."""
        if (stem := self._stem_at(source.location)) is not None:
            return stem
        if source.index is None:
            *folders, name = source.parts
            return self._free_stem(folders, safe_name(Path(name).stem), safe_name(name))
        whole = self.stem_of_file(source)
        # The video itself has this name if results are written beside it.
        folder = f"{whole}.frames" if (self._folder / whole).is_file() else whole
        return self._free_stem([], f"{folder}/{source.index:06}")

    def stem_of_file(self, source: Source) -> str:
        """The stem of a whole video or stack, which includes its suffix."""
        location = f"{source.path}#"
        if (stem := self._stem_at(location)) is None:
            stem = self._free_stem(source.parts[:-1], safe_name(source.parts[-1]))
            row = (os.fsencode(location), stem, name_key(stem))
            self.database.execute("INSERT INTO images VALUES (?, NULL, NULL, ?, ?)", row)
        return stem

    def record(self, source: Source, stem: str, answer: str) -> None:
        location = os.fsencode(source.location)
        names = json.dumps(_names(source))
        self.database.execute("REPLACE INTO names VALUES (?, ?)", (location, names))
        row = (location, source.version, answer, stem, name_key(stem))
        self.database.execute("REPLACE INTO images VALUES (?, ?, ?, ?, ?)", row)

    def record_unfinished(self, path: str) -> None:
        """Mark a video or a stack as partly answered, until `record_finished`."""
        self.database.execute("INSERT OR IGNORE INTO unfinished VALUES (?)", [os.fsencode(path)])

    def record_finished(self, path: str) -> None:
        self.database.execute("DELETE FROM unfinished WHERE path = ?", [os.fsencode(path)])

    def is_unfinished(self, path: str) -> bool:
        query = "SELECT 1 FROM unfinished WHERE path = ?"
        return self.database.execute(query, [os.fsencode(path)]).fetchone() is not None

    def record_lines(self, video: Source, lines: Sequence[Line] | None) -> None:
        row = (os.fsencode(video.path), json.dumps(lines))
        self.database.execute("REPLACE INTO videos VALUES (?, ?)", row)

    def lines_of(self, path: str) -> list[Line] | None:
        """The lines that a video was last tracked with, or None if it was not tracked."""
        query = "SELECT lines FROM videos WHERE path = ?"
        (stored,) = next(self.database.execute(query, [os.fsencode(path)]), ("null",))
        return None if (lines := json.loads(stored)) is None else [Line(*line) for line in lines]

    def holds(self, stem: str, other_than: Source) -> bool:
        query = "SELECT 1 FROM images WHERE stem_key = ? AND location != ?"
        row = (name_key(stem), os.fsencode(other_than.location))
        return self.database.execute(query, row).fetchone() is not None

    def drop_outdated(self) -> Iterator[str]:
        """Forget the frames and pages that a changed file no longer has, and yield their stems."""
        for source, stem, _ in self._rows():
            if (met := self._seen_version(source)) is not None and not is_same_version(
                source.version, met
            ):
                yield stem
                query = "UPDATE images SET answer = NULL, version = NULL WHERE location = ?"
                self.database.execute(query, [os.fsencode(source.location)])

    def earlier(self) -> Iterator[tuple[Source, str]]:
        """Yield the answers of earlier runs for files that this run has not seen."""
        for source, _, answer in self._rows():
            if self._seen_version(source) is None:
                yield source, answer

    def _rows(self) -> Iterator[tuple[Source, str, str]]:
        """Yield each stored source, stem and answer, by path and then by frame."""
        query = """
            SELECT location, version, source, stem, answer
            FROM images LEFT JOIN names USING (location) WHERE answer NOTNULL
            ORDER BY rtrim(location, '0123456789'), length(location), location
        """
        for stored, version, names, stem, answer in self.database.execute(query):
            path = os.fsdecode(stored)
            # Older ledgers have no page, or no names at all.
            fields: list[Any] = json.loads(names) if names else [path, [path], None]
            (file, parts, frame), page = fields[:3], fields[3] if fields[3:] else None
            index = frame[0] if frame else page and page[1]
            frame, page = frame and Frame(frame[0], frame[1]), page and Page(page[0])
            path = path if index is None else path.rpartition("#")[0]
            yield Source(file, path, tuple(parts), version, None, index, frame, page), stem, answer

    def _seen_version(self, source: Source) -> str | None:
        """The version of the file that this run saw, or None if it has not seen the file."""
        query = "SELECT version FROM met WHERE path = ?"
        row = self.database.execute(query, [os.fsencode(source.path)]).fetchone()
        return None if row is None else str(row[0])

    def _stem_at(self, location: str) -> str | None:
        query = "SELECT stem FROM images WHERE location = ?"
        row = self.database.execute(query, [os.fsencode(location)]).fetchone()
        return None if row is None else str(row[0])

    def _free_stem(self, folders: Sequence[str], *names: str) -> str:
        """The first of `names` that is free, or else the last one with a number added."""
        place = "".join(f"{safe_name(folder)}/" for folder in folders)
        numbered = (f"{names[-1]}-{number}" for number in count(2))
        stems = (place + name for name in chain(names, numbered))
        query = "SELECT 1 FROM images WHERE stem_key = ?"
        return next(s for s in stems if not self.database.execute(query, [name_key(s)]).fetchone())


def _names(source: Source) -> list[object]:
    frame = source.frame and [source.frame.index, source.frame.seconds]
    page = source.page and [source.page.number, source.index]
    axes = source.page and source.page.layout and source.page.layout.axes
    return [source.file, source.parts, frame, page, axes]


def safe_name(name: str) -> str:
    """Make a name safe as a file name. S3 keys can be `..`, and local names any bytes."""
    if _PLAIN_NAME.fullmatch(name) and len(name.encode()) <= _MAX_NAME_BYTES:
        return name
    return file_stem(ascii(name)[1:-1] + "?")
