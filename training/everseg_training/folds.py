"""Order and cross-validation folds by content, so that no result depends on a file's name."""

import hashlib
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from everseg_core.media.stamps import unstamped
from everseg_registry.blobs import digest_of

FOLDS = 4

_FEW = 10
"""With fewer photos than this, a digest would fill the folds too unevenly."""


def content_key(path: Path) -> int:
    return int(content_digest(path)[:16], 16)


def content_digest(path: Path) -> str:
    """The SHA-256 of the file's bytes, without its stamp."""
    status = path.stat()
    return _content_digest(path, status.st_size, status.st_mtime_ns)


def shuffle_key(path: Path, seed: int) -> bytes:
    """A sort key for a seeded shuffle. Adding photos keeps the others in the same order."""
    return hashlib.sha256(f"{seed}/{content_key(path)}".encode()).digest()


class Folds:
    """Cross-validation folds by digest modulo `FOLDS`, or one fold a photo if there are few."""

    def __init__(self, positives: Iterable[Path]) -> None:
        keys = sorted({content_key(path) for path in positives})
        few = len(keys) < _FEW or len({key % FOLDS for key in keys}) == 1
        self._own = {key: rank % _FEW for rank, key in enumerate(keys)} if few else {}
        self.count = min(len(keys), _FEW) if few else FOLDS
        """The number of folds. If it is 1, nothing can be held out."""

    def of(self, path: Path) -> int:
        key = content_key(path)
        return self._own.get(key, key % self.count)


def held_out_part(photos: Iterable[Path], enough: int) -> list[Path]:
    """The photos to hold out from a head that trains once. Digests pick them, so versions agree.

    That is a fifth to a third of the photos, or up to half if that would not be `enough`.
    """
    ranked = sorted(photos, key=lambda path: (content_key(path) % FOLDS, content_key(path)))
    count = sum(content_key(path) % FOLDS == 0 for path in ranked)
    usual = min(max(count, round(len(ranked) / 5)), len(ranked) // 3)
    return ranked[: max(usual, min(enough, len(ranked) // 2))]


@lru_cache(2**18)
def _content_digest(path: Path, size: int, modified: int) -> str:
    return digest_of(unstamped(path.read_bytes())[0])
