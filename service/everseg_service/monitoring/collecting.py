"""`serve --collect`: storing doubtful photos for Review, in the background."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import cache

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from everseg_core.errors import Error
from everseg_core.media.metadata import without_metadata
from everseg_core.media.photo import Limits, Photo
from everseg_core.media.repeats import PerceptualHash, perceptual_hash, repeats
from everseg_registry.examples.model import StoredExample
from everseg_registry.registry import Registry

logger = logging.getLogger(__name__)

_WAITING_BYTES = 64 * 2**20
"""The limit on photos queued in memory, as when the store is down. One is always accepted."""
_COMPARED = 200
"""A photo is checked for duplicates against this many of its class's latest collected ones."""


class PhotoCollector(Collector):
    def __init__(self, registry: Registry, most: int, limits: Limits) -> None:
        """`most` limits each class's photos that wait for review, across all replicas."""
        self._registry, self._most, self._limits = registry, most, limits
        self._thread, self._lock = ThreadPoolExecutor(1, "collecting"), threading.Lock()
        self._waiting_bytes = 0
        self._hashes: dict[str, dict[str, PerceptualHash]] = {}
        self._outcomes = Counter(dict.fromkeys(["kept", "repeat", "full", "dropped"], 0))
        self._is_failing = False

    def offer(self, photo: Photo, names: Sequence[str]) -> None:
        with self._lock:
            if self._waiting_bytes and self._waiting_bytes + len(photo.data) > _WAITING_BYTES:
                self._outcomes["dropped"] += len(names)
                return
            self._waiting_bytes += len(photo.data)
        self._thread.submit(self._collect, photo, names)

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def collect(self) -> Iterator[Metric]:
        meaning = "Doubtful photos, by outcome, counted once for each class."
        family = CounterMetricFamily("everseg_collected", meaning, labels=["outcome"])
        for outcome, count in list(self._outcomes.items()):
            family.add_metric([outcome], count)
        yield family

    def _collect(self, photo: Photo, names: Sequence[str]) -> None:
        own_hash, outcomes = cache(lambda: perceptual_hash(photo)), []
        for name in names:
            try:
                outcomes.append(self._keep(photo, name, own_hash))
                self._is_failing = False
            except Exception as error:
                if not self._is_failing:
                    trace = not isinstance(error, Error)
                    logger.warning("doubtful photos are being dropped: %s", error, exc_info=trace)
                outcomes.append("dropped")
                self._is_failing = True
        with self._lock:
            self._outcomes.update(outcomes)
            self._waiting_bytes -= len(photo.data)

    def _keep(self, photo: Photo, name: str, own_hash: Callable[[], PerceptualHash]) -> str:
        if (newest := self._registry.release()).holder_of(name) is None:
            return "full"  # The class has been removed.
        examples = self._registry.examples(name, newest)
        collected = examples.collected()
        if sum(one.is_waiting for one in collected) >= self._most:
            return "full"
        known = self._hashes.get(name, {})

        def hash_of(one: StoredExample) -> PerceptualHash:
            return perceptual_hash(Photo.from_bytes(examples.store.photo(one), self._limits))

        self._hashes[name] = hashes = {
            one.photo: known[one.photo] if one.photo in known else hash_of(one)
            for one in collected[-_COMPARED:]
        }
        if any(repeats(own_hash(), other) for other in hashes.values()):
            return "repeat"
        bare = Photo.from_bytes(without_metadata(photo), self._limits)
        file = f"collected-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}{bare.suffix}"
        return "kept" if examples.collect(bare.data, file, self._most, photo.data) else "repeat"
