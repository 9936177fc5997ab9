"""Immutable content, named by its SHA-256, and this machine's verified copy of it."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from everseg_registry.errors import DamagedError
from everseg_registry.stores import Store, read

_DOWNLOADS = 8


def digest_of(content: bytes | Path) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    with content.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Blobs:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._local = store.local
        self._remote = store.local is not store
        self._checked: dict[str, tuple[int, int]] = {}

    def put(self, content: bytes | Path) -> str:
        digest = digest_of(content)
        key = _key(digest)
        with _opened(content) as source:
            if self._store.exists(key) or not self._store.create(key, source):
                self.check(digest)  # never build a release on a damaged copy
            elif self._remote:
                self._local.overwrite(key, source)
        return digest

    def path(self, digest: str) -> Path:
        """The path of a blob's local copy, verified on first use and again if the file changes."""
        key = _key(digest)
        path = self._local.path(key)
        if not self._is_intact(path, digest):
            if not self._remote:
                raise DamagedError(f"{key} is {'corrupt' if path.exists() else 'missing'}")
            with self._downloaded(digest) as file:
                self._local.overwrite(key, file)
        return path

    def mirror(self, digests: Iterable[str]) -> None:
        """Download the blobs that have no local copy, several at a time."""
        if self._remote and (absent := [d for d in digests if not self._local.exists(_key(d))]):
            with ThreadPoolExecutor(_DOWNLOADS) as pool:
                list(pool.map(self.path, absent))

    def check(self, digest: str, *, afresh: bool = False) -> None:
        """Raise unless the blob is intact in the store itself, regardless of any local copy.

        A remote blob is downloaded only with `afresh`, or if it changed since the last check.
        """
        if not self._remote:
            self.path(digest)
            return
        version = self._store.version(_key(digest))
        if afresh or version is None or version != self._checked_version(digest):
            with self._downloaded(digest):
                self._local.overwrite(_checked_key(digest), str(version).encode())

    def faults(self, roles: Mapping[str, str], *, afresh: bool = False) -> list[str]:
        """Check each blob in `roles` (digest to description), and describe the damaged ones."""

        def fault(digest: str) -> str | None:
            try:
                self.check(digest, afresh=afresh)
            except DamagedError as error:
                return f"{error}: {roles[digest]}"
            return None

        with ThreadPoolExecutor(_DOWNLOADS) as pool:
            return list(filter(None, (pool.map if self._remote else map)(fault, roles)))

    def _checked_version(self, digest: str) -> str | None:
        try:
            return read(self._local, _checked_key(digest)).decode(errors="replace")
        except FileNotFoundError:
            return None

    def _is_intact(self, path: Path, digest: str) -> bool:
        try:
            status = path.stat()
        except FileNotFoundError:
            return False
        state = (status.st_size, status.st_mtime_ns)
        if self._checked.get(digest) != state:
            if digest_of(path) != digest:
                return False
            self._checked[digest] = state
        return True

    @contextmanager
    def _downloaded(self, digest: str) -> Iterator[BinaryIO]:
        key = _key(digest)
        with tempfile.TemporaryFile() as file:
            try:
                self._store.read_into(key, file)
            except FileNotFoundError as error:
                raise DamagedError(f"{key} is missing") from error
            file.seek(0)
            if hashlib.file_digest(file, "sha256").hexdigest() != digest:
                raise DamagedError(f"{key} is corrupt")
            yield file


@contextmanager
def _opened(content: bytes | Path) -> Iterator[bytes | BinaryIO]:
    if isinstance(content, bytes):
        yield content
    else:
        with content.open("rb") as file:
            yield file


def _key(digest: str) -> str:
    return f"blobs/sha256/{digest}"


def _checked_key(digest: str) -> str:
    return f"checked/{digest}"
