"""Heads load on first use. The least recently used are evicted when the cache is full."""

import threading
from collections.abc import Callable

from cachetools import LRUCache

from everseg_cascade.heads import Head

DEFAULT_HEAD_CACHE_BYTES = 128 * 2**20


class HeadCache:
    """Keyed by the digest of the class file, so that releases share it."""

    def __init__(self, max_bytes: int = DEFAULT_HEAD_CACHE_BYTES) -> None:
        self._heads: LRUCache[str, Head] = LRUCache(max_bytes, getsizeof=lambda head: head.nbytes)
        self._lock = threading.Lock()
        self.hits = 0
        self.loads = 0

    @property
    def nbytes(self) -> int:
        return int(self._heads.currsize)

    def count_hits(self, count: int) -> None:
        """Count uses of heads that a GPU holds in its own tables, outside this cache."""
        with self._lock:
            self.hits += count

    def get(self, digest: str, load: Callable[[], Head]) -> Head:
        with self._lock:
            if (head := self._heads.get(digest)) is not None:
                self.hits += 1
                return head
        head = load()
        with self._lock:
            self.loads += 1
            if head.nbytes <= self._heads.maxsize:
                self._heads[digest] = head
        return head
