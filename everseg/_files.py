"""Writing a file that the user named, without overwriting anyone's work.

A hidden file in the same folder lists the digest of everything that everseg wrote there. A file
whose digest is not listed is someone else's, or was edited. `predict` writes too many files for
such a list, so it keeps their digests in its ledger.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from everseg_core.atomic import atomic_write
from everseg_core.errors import ConflictError, ParameterError
from everseg_registry.blobs import digest_of

_WRITTEN = ".everseg-written"


def check_writable(path: Path) -> None:
    """Raise if `writing` would refuse `path`. Call this before any long work."""
    folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ParameterError(f"{path} cannot be written: {folder} is not a writable folder")
    if (digest := digest_at(path)) is not None and not _is_listed(digest, path.parent):
        raise ConflictError(
            f"{path} is not a file that everseg wrote, or was edited since, so it is left as it "
            "is: move it, or choose another name",
            code="file_exists",
        )


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yield a draft with the same file name, which atomically replaces `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        TemporaryDirectory(prefix=".everseg-", dir=path.parent) as folder,
        atomic_write(path, Path(folder, path.name)) as draft,
    ):
        yield draft
        if (digest := digest_at(draft)) != digest_at(path):
            check_writable(path)
        with path.with_name(_WRITTEN).open("a", encoding="ascii") as listed:
            print(digest, file=listed)


def digest_at(path: Path) -> str | None:
    """A file's digest. None if the path is free, and "" for a link or a folder."""
    if path.is_symlink() or not path.is_file():
        return "" if os.path.lexists(path) else None
    return digest_of(path)


def _is_listed(digest: str, folder: Path) -> bool:
    listed = folder / _WRITTEN
    return listed.exists() and digest.encode() in listed.read_bytes().split()
