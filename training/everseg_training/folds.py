"""Order and cross-validation folds by content, so that no result depends on a file's name."""

import hashlib
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

FOLDS = 4

_FEW = 10
"""With fewer photos than this, a digest would fill the folds too unevenly."""


def content_key(path: Path) -> int:
    """From the SHA-256 of the file's bytes."""
    status = path.stat()
    return _content_key(path, status.st_size, status.st_mtime_ns)


def shuffle_key(path: Path, seed: int) -> bytes:
    """Sorting by it gives a seeded random order, in which new photos move no old one."""
    return hashlib.sha256(f"{seed}/{content_key(path)}".encode()).digest()


class Folds:
    """A photo's fold is its digest modulo FOLDS. Where there are few, each has its own."""

    def __init__(self, positives: Iterable[Path]) -> None:
        keys = sorted({content_key(path) for path in positives})
        few = len(keys) < _FEW or len({key % FOLDS for key in keys}) == 1
        self._own = {key: rank % _FEW for rank, key in enumerate(keys)} if few else {}
        self.count = min(len(keys), _FEW) if few else FOLDS
        """Where it is 1, nothing can be held out."""

    def of(self, path: Path) -> int:
        key = content_key(path)
        return self._own.get(key, key % self.count)


@lru_cache(2**18)
def _content_key(path: Path, size: int, modified: int) -> int:
    with path.open("rb") as file:
        return int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:8])
