"""Where a registry's files live. A store only ever creates: it has no way to overwrite."""

from pathlib import Path
from typing import Protocol

from everseg_registry.stores.folder import FolderStore


class Store(Protocol):
    """Keys are relative paths with forward slashes."""

    @property
    def location(self) -> str: ...

    def create(self, key: str, content: bytes | Path) -> bool:
        """Store `content` whole and durably, unless `key` exists. Of racing writers, one wins."""
        ...

    def exists(self, key: str) -> bool: ...

    def keys(self, folder: str) -> list[str]:
        """The keys under `folder`, sorted."""
        ...

    def path(self, key: str) -> Path:
        """A local file with the content of `key`. Raises `FileNotFoundError` if there is none."""
        ...

    def sweep(self) -> None:
        """Remove what writers that died long ago left behind."""
        ...


def open_store(location: str | Path) -> Store:
    return FolderStore(Path(location).expanduser())
