"""The networks' outputs on this machine's disk. Training fills it, and forgetting clears it."""

import logging
import os
import shutil
import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterable
from operator import methodcaller
from typing import Any, TypeVar

import diskcache
import safetensors.numpy
from numpy.typing import NDArray

from everseg_core.errors import ParameterError
from everseg_registry.local_cache import cache_folder

DEFAULT_CACHE_GB = 10

T = TypeVar("T")

logger = logging.getLogger(__name__)


class FeatureCache:
    """An LRU cache of arrays on disk. A failure of the cache never fails its caller."""

    def __init__(self) -> None:
        try:
            self._bytes = int(float(os.environ.get("EVERSEG_CACHE_GB", DEFAULT_CACHE_GB)) * 1e9)
        except (ValueError, OverflowError) as error:
            raise ParameterError(f"EVERSEG_CACHE_GB must be a number: {error}") from error
        self._folder = cache_folder() / "features"
        self._cache: diskcache.Cache | None = None
        self._lock = threading.Lock()

    def get(self, key: str) -> dict[str, NDArray[Any]] | None:
        stored = self._use(lambda cache: cache.get(key, retry=True))
        if not isinstance(stored, bytes) or stored[:4] != _checksum(stored[4:]):
            return None
        return safetensors.numpy.load(stored[4:])

    def put(self, key: str, arrays: dict[str, NDArray[Any]], photo: str | None) -> None:
        """Store arrays. `photo` is the digest of their source file, for `forget`."""
        data = safetensors.numpy.save(arrays)
        self._use(lambda cache: cache.set(key, _checksum(data) + data, tag=photo, retry=True))

    def forget(self, photos: Iterable[str]) -> None:
        if self._folder.exists():
            for photo in photos:
                self._use(methodcaller("evict", photo, retry=True))

    def _use(self, call: Callable[[diskcache.Cache], T]) -> T | None:
        try:
            with self._lock:
                if self._cache is None:
                    self._cache = diskcache.Cache(
                        self._folder,
                        size_limit=self._bytes,
                        eviction_policy="least-recently-used",
                        tag_index=True,
                    )
                cache = self._cache
            return call(cache)
        except (sqlite3.Error, OSError) as error:
            logger.warning("the feature cache failed, and is being cleared: %s", error)
            with self._lock:
                self._cache = None
                shutil.rmtree(self._folder, ignore_errors=True)
            return None


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4)
