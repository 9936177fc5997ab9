"""A registry in a local or shared folder."""

import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from everseg_core.atomic import atomic_write
from everseg_registry.errors import DiskFullError, StorageError, is_disk_full

_STALE_SECONDS = 3600


class FolderStore:
    def __init__(self, root: Path, *, is_cache: bool = False) -> None:
        """Only `prepare` creates `root`, so that a vanished registry is not silently restarted.

        With `is_cache`, `root` is created whenever it is needed.
        """
        self._is_cache = is_cache
        self._root = root.absolute()
        self._drafts = self._root / "tmp"
        self.location = str(root)

    @property
    def local(self) -> "FolderStore":
        return self

    def path(self, key: str) -> Path:
        return self._root / key

    def prepare(self) -> None:
        with self._writing():
            _make_folder(self._root)

    def create(self, key: str, content: bytes | BinaryIO) -> bool:
        try:
            self._write(key, content, os.link)  # Unlike a rename, it fails where the target exists.
        except StorageError as error:
            if isinstance(error.__cause__, FileExistsError) and self.exists(key):
                return False
            raise
        return True

    def exists(self, key: str) -> bool:
        return self.path(key).is_file()

    def version(self, key: str) -> str | None:
        try:
            status = self.path(key).stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        return f"{status.st_ino}/{status.st_size}/{status.st_mtime_ns}/{status.st_ctime_ns}"

    def keys(self, folder: str) -> list[str]:
        keys = []
        for parent, _, names in os.walk(self.path(folder)):
            prefix = Path(parent).relative_to(self._root).as_posix()
            keys += [f"{prefix}/{name}" for name in names]
        return sorted(keys)

    def read_into(self, key: str, file: BinaryIO) -> None:
        with self.path(key).open("rb") as source:
            shutil.copyfileobj(source, file)

    def overwrite(self, key: str, content: bytes | BinaryIO) -> None:
        self._write(key, content, os.replace)

    def delete(self, key: str) -> None:
        with self._writing():
            self.path(key).unlink(missing_ok=True)

    def sweep(self, seconds: float = _STALE_SECONDS) -> None:
        """Delete old drafts that dead writers left. A live writer that loses one retries."""
        for draft in self._drafts.glob("*.draft"):
            with suppress(OSError):
                if draft.stat().st_mtime <= time.time() - seconds:
                    draft.unlink()

    def _write(
        self, key: str, content: bytes | BinaryIO, place: Callable[[Path, Path], None]
    ) -> None:
        path, is_placed = self.path(key), False

        def place_unless_swept(draft: Path, path: Path) -> None:
            nonlocal is_placed
            try:
                place(draft, path)
                is_placed = True
            except FileNotFoundError:
                if draft.exists():
                    raise

        with self._writing():
            while not is_placed:
                for folder in (self._drafts, path.parent):
                    _make_folder(folder, None if self._is_cache else self._root)
                draft = self._drafts / f"{uuid.uuid4().hex}.draft"
                with atomic_write(path, draft, place_unless_swept):
                    _write_synced(draft, content)
            _sync_folder(path.parent)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            kind = DiskFullError if is_disk_full(error) else StorageError
            raise kind(f"cannot write to {self.location}: {error.strerror}") from error


def _write_synced(path: Path, content: bytes | BinaryIO) -> None:
    with path.open("xb") as file:
        if isinstance(content, bytes):
            file.write(content)
        else:
            content.seek(0)
            shutil.copyfileobj(content, file)
        file.flush()
        os.fsync(file.fileno())


def _make_folder(folder: Path, inside: Path | None = None) -> None:
    """Create a folder and its parents, up to the folder `inside`, which must exist."""
    if folder != inside and not folder.is_dir():
        _make_folder(folder.parent, inside)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
