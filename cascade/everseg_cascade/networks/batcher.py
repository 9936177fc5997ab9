"""Dynamic batching: callers on many threads share the passes of one device."""

import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from everseg_cascade.networks.backbone import BackboneOutput
from everseg_core.arrays import Bytes
from everseg_core.media.photo import Size

GPU_BATCH = 16

T = TypeVar("T")
R = TypeVar("R")


class _Entry(NamedTuple):
    forward: Callable[[list[Any]], Sequence[Any]]
    kind: Hashable
    max_batch: int
    item: Any
    future: Future[Any]


class Batcher:
    """Runs all work on one thread. A batch is whatever was queued during the previous one."""

    def __init__(self) -> None:
        self._waiting: list[_Entry] = []
        self._lock = threading.Lock()
        self._thread = ThreadPoolExecutor(1, "device")
        self._is_busy = False

    def submit(
        self,
        forward: Callable[[list[T]], Sequence[R]],
        item: T,
        max_batch: int,
        kind: Hashable = None,
    ) -> Future[R]:
        """Queue `item`. Items share a batch if they have the same `forward` and `kind`."""
        entry = _Entry(forward, kind, max_batch, item, Future())
        with self._lock:
            if not self._is_busy:
                self._thread.submit(self._work)
            self._is_busy = True
            self._waiting.append(entry)
        return entry.future

    def call(self, work: Callable[[], R]) -> R:
        """Run `work` on the batcher's thread, between two batches, and return its result."""
        return self.submit(lambda _: [work()], None, 1).result()

    def _work(self) -> None:
        while batch := self._next_batch():
            try:
                results = batch[0].forward([entry.item for entry in batch])
            except BaseException as error:
                for entry in batch:
                    entry.future.set_exception(error)
            else:
                for entry, result in zip(batch, results, strict=True):
                    entry.future.set_result(result)

    def _next_batch(self) -> list[_Entry]:
        """The oldest item and others of its kind, so that a rare kind is never starved."""
        batch: list[_Entry] = []
        with self._lock:
            queue, self._waiting = self._waiting, []
            for entry in queue:
                fits = entry[:2] == queue[0][:2] and len(batch) < entry.max_batch
                (batch if fits else self._waiting).append(entry)
            self._is_busy = bool(batch)
        return batch


class BatchedBackbone:
    """Images of one size share a pass. Sizes are whole patches, so similar aspects share one."""

    def __init__(
        self, batcher: Batcher, forward: Callable[[Bytes], list[BackboneOutput]], max_batch: int
    ) -> None:
        self._batcher, self._forward, self._max_batch = batcher, forward, max_batch

    def run(self, pixels: Bytes) -> list[BackboneOutput]:
        submit, shape = self._batcher.submit, pixels.shape[1:]
        futures = [submit(self._run_batch, image, self._max_batch, shape) for image in pixels]
        return [future.result() for future in futures]

    def warm_up(self, sizes: Sequence[Size]) -> None:
        """Run each size at every power of two up to the largest batch."""
        for size in sizes:
            for power in range(self._max_batch.bit_length()):
                blank = np.zeros((2**power, size.height, size.width, 3), np.uint8)
                self._batcher.call(partial(self._forward, blank))

    def _run_batch(self, images: list[Bytes]) -> list[BackboneOutput]:
        return self._forward(stack_padded(images))[: len(images)]


def stack_padded(images: list[Bytes]) -> Bytes:
    """Stack, repeating the last image up to a power of two: a GPU tunes kernels for each size."""
    return np.stack(images + images[-1:] * (2 ** (len(images) - 1).bit_length() - len(images)))
