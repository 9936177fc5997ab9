"""Where a registry's files live: a folder, or a prefix of an S3 bucket."""

import io
from pathlib import Path
from typing import BinaryIO, Protocol

from everseg_core.errors import ParameterError
from everseg_registry.stores.folder import FolderStore


class Store(Protocol):
    """Keys are relative paths with forward slashes. Failures are raised as `StorageError`."""

    @property
    def location(self) -> str: ...

    @property
    def local(self) -> FolderStore:
        """Where this machine keeps the files: the store itself, or a folder for copies."""
        ...

    def prepare(self) -> None:
        """Get ready to hold a new registry. Raise if the store cannot do so safely."""
        ...

    def create(self, key: str, content: bytes | BinaryIO) -> bool:
        """Store `content` atomically and durably, unless `key` exists. One racing writer wins."""
        ...

    def exists(self, key: str) -> bool: ...

    def version(self, key: str) -> str | None:
        """A token that changes when the content is rewritten. None if there is no such key."""
        ...

    def keys(self, folder: str) -> list[str]:
        """The keys under `folder`, sorted."""
        ...

    def read_into(self, key: str, file: BinaryIO) -> None:
        """Copy a key's content into `file`. Raises `FileNotFoundError` if there is no such key."""
        ...

    def overwrite(self, key: str, content: bytes) -> None:
        """Replace a key's content. Releases and blobs are never overwritten or deleted."""
        ...

    def delete(self, key: str) -> None:
        """Delete a key, if it exists."""
        ...


def read(store: Store, key: str) -> bytes:
    buffer = io.BytesIO()
    store.read_into(key, buffer)
    return buffer.getvalue()


def open_store(location: str | Path) -> Store:
    scheme, separator, _ = str(location).partition("://")
    if not separator:
        return FolderStore(Path(location).expanduser())
    if scheme != "s3":
        raise ParameterError(f"a registry must be a folder or s3://bucket/prefix, not {scheme}://")
    from everseg_registry.stores.s3 import S3Store

    return S3Store(str(location))
