"""Dynamic batching: callers on many threads share the passes of one device."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from everseg_cascade.networks.backbone import BackboneOutput
from everseg_core.arrays import Bytes
from everseg_core.media.photo import Size

GPU_BATCH = 16


class Batcher:
    """Nobody waits for a batch to fill: one is whatever queued up during the pass before.

    The bucket of an image is its input size. Sizes are whole patches, so photos of about the same
    aspect ratio share one, and no image is ever padded or stretched to suit its neighbours.
    """

    def __init__(self, forward: Callable[[Bytes], list[BackboneOutput]], max_batch: int) -> None:
        """`forward` is only ever called from one thread."""
        self._forward = forward
        self._max_batch = max_batch
        self._waiting: list[tuple[Bytes, Future[BackboneOutput]]] = []
        self._lock = threading.Lock()
        self._device = ThreadPoolExecutor(1, "backbone")

    def run(self, pixels: Bytes) -> list[BackboneOutput]:
        return [future.result() for future in self.submit(pixels)]

    def submit(self, pixels: Bytes) -> list[Future[BackboneOutput]]:
        futures: list[Future[BackboneOutput]] = [Future() for _ in pixels]
        with self._lock:
            self._waiting += zip(pixels, futures, strict=True)
        for _ in futures:
            self._device.submit(self._next_batch)
        return futures

    def warm_up(self, sizes: Sequence[Size]) -> None:
        """Run each size at every power of two up to the largest batch."""
        for size in sizes:
            for power in range(self._max_batch.bit_length()):
                self.run(np.zeros((2**power, size.height, size.width, 3), np.uint8))

    def _next_batch(self) -> None:
        """The oldest image and those of its size, so that a rare size is never starved."""
        batch: list[tuple[Bytes, Future[BackboneOutput]]] = []
        with self._lock:
            queue, self._waiting = self._waiting, []
            for entry in queue:
                fits = entry[0].shape == queue[0][0].shape and len(batch) < self._max_batch
                (batch if fits else self._waiting).append(entry)
        if not batch:
            return
        try:
            images = [image for image, _ in batch]
            # To a size that was warmed up, since a GPU builds its kernels anew for each.
            images += images[-1:] * (2 ** (len(images) - 1).bit_length() - len(images))
            results = self._forward(np.stack(images))[: len(batch)]
        except BaseException as error:
            for _, future in batch:
                future.set_exception(error)
        else:
            for (_, future), features in zip(batch, results, strict=True):
                future.set_result(features)
