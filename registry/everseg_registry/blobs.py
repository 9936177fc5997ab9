"""Immutable content, named by its SHA-256."""

import hashlib
from pathlib import Path

from everseg_registry.errors import DamagedError
from everseg_registry.stores import Store


def digest_of(content: bytes | Path) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    with content.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Blobs:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._checked: dict[str, tuple[int, int]] = {}

    def put(self, content: bytes | Path) -> str:
        digest = digest_of(content)
        if not self._store.create(_key(digest), content):
            self.path(digest)  # never build a release on a damaged copy
        return digest

    def path(self, digest: str) -> Path:
        """A local file with this content. It is hashed on first use, and again if it changes."""
        try:
            path = self._store.path(_key(digest))
        except FileNotFoundError as error:
            raise DamagedError(f"{_key(digest)} is missing") from error
        status = path.stat()
        state = (status.st_size, status.st_mtime_ns)
        if self._checked.get(digest) != state:
            if digest_of(path) != digest:
                raise DamagedError(f"{_key(digest)} is corrupt")
            self._checked[digest] = state
        return path


def _key(digest: str) -> str:
    return f"blobs/sha256/{digest}"
