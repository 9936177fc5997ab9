"""The one thread that owns the GPU, and does every copy, wait and graph capture."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, finalize

import numpy as np
import torch
from cachetools import LRUCache
from numpy.typing import NDArray
from torch import Tensor

from everseg_cascade.networks.batcher import Batcher
from everseg_cascade.networks.hardware import Device, Precision
from everseg_cascade.ops import map_arrays

logger = logging.getLogger(__name__)

T = TypeVar("T")
Results = tuple[Sequence[Tensor], Sequence[Tensor]]
"""Tensors to copy to the host, and tensors to keep on the device. Each has one row an item."""

_MAX_SHAPES = 48


class Accelerator(Batcher):
    """The GPU's thread. Call the methods below only from work that runs on it.

    On a CPU it does the same work without graphs, which is how it is tested.
    """

    def __init__(self, device: Device) -> None:
        super().__init__()
        self.device, self._is_cuda = torch.device(device.value), device is Device.CUDA
        self._residents: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
        self._first_graph: torch.cuda.CUDAGraph | None = None
        """Keeps alive the memory that all graphs share."""
        self.retired: list[object] = []
        """Unused graphs and pinned buffers. Freeing one calls into CUDA, which would break a
        running capture, so this thread frees them between batches.
        """
        self.call(self._prepare_thread)

    def pinned(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Host memory that the device can copy to and from without the host's help."""
        return torch.zeros(shape, dtype=dtype, pin_memory=self._is_cuda)

    def upload(self, host: Tensor | NDArray[Any]) -> Tensor:
        if isinstance(host, Tensor):
            return host.to(self.device, non_blocking=True)
        return torch.tensor(host, device=self.device)

    def download(self, tensors: Sequence[Tensor]) -> list[NDArray[Any]]:
        arrays = [tensor.contiguous().to("cpu", non_blocking=True) for tensor in tensors]
        self.wait()
        return [np.array(one.numpy()) for one in arrays]  # Copied, since pinned memory is scarce.

    def wait(self) -> None:
        if self._is_cuda:
            self._done.record()
            self._done.synchronize()

    def resident(self, value: T) -> T:
        """A cached copy of a dataclass with its arrays on the device, freed with the original."""
        if value not in self._residents:
            self._residents[value] = map_arrays(self.upload, value)
        found: T = self._residents[value]
        return found

    def capture(self, work: Callable[[], T]) -> Callable[[], T]:
        """Capture `work` as a CUDA graph. Its results are valid until any graph's next replay."""
        if not self._is_cuda:
            return work
        graph, pool = (
            torch.cuda.CUDAGraph(),
            self._first_graph.pool() if self._first_graph else None,
        )
        with torch.cuda.graph(graph, pool, torch.cuda.current_stream(), "thread_local"):
            results = work()
        self._first_graph = self._first_graph or graph

        def replay() -> T:
            graph.replay()
            return results

        return replay

    def _prepare_thread(self) -> None:
        torch.set_grad_enabled(False)
        if self._is_cuda:
            torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
            self._done = torch.cuda.Event(blocking=True)  # Otherwise a wait spins a core.


@cache
def open_accelerator(device: Device) -> Accelerator:
    return Accelerator(device)


class CapturedFunction:
    """A batch function, with its copies to and from the device, run on the accelerator's thread.

    A shape's first batch runs uncaptured, which lets the libraries pick their kernels. Its second
    is captured, and from then on a batch costs one launch and one wait.
    """

    def __init__(
        self, accelerator: Accelerator, function: Callable[..., Results], sizes: Sequence[int]
    ) -> None:
        """A batch is padded to the next of the `sizes`."""
        self._accelerator, self._function, self.sizes = accelerator, function, sizes
        self._shapes: LRUCache[object, _Shape] = LRUCache(_MAX_SHAPES)
        self.fault: Exception | None = None
        """The error of a failed capture. After one, no further shape is captured."""
        finalize(self, accelerator.retired.append, self._shapes)

    def __call__(
        self, items: Sequence[Sequence[NDArray[Any]]], *shared: Tensor
    ) -> tuple[list[NDArray[Any]], list[Tensor]]:
        """The function gets each of the items' arrays stacked, and then the `shared` tensors."""
        accelerator, count = self._accelerator, len(items)
        accelerator.retired.clear()
        size = next(size for size in self.sizes if size >= count)
        if (shape := self._shapes.get(key := (size, *(a.shape for a in items[0])))) is None:
            shape = self._shapes[key] = _Shape(accelerator, self._function, size, items[0], shared)
        elif shape.replay is None and self.fault is None:
            try:
                shape.replay = accelerator.capture(shape.run)
            except RuntimeError as error:
                logger.warning("a graph could not be captured, so it runs more slowly: %s", error)
                self.fault = error
        for buffer, arrays in zip(shape.input_arrays, zip(*items, strict=True), strict=True):
            np.stack(arrays, out=buffer[:count])
        for own, tensor in zip(shape.shared, shared, strict=True):
            own.copy_(tensor)
        kept = [tensor[:count].clone() for tensor in (shape.replay or shape.run)()]
        accelerator.wait()
        return [array[:count].copy() for array in shape.output_arrays], kept


class _Shape:
    """The buffers for one batch shape. A captured graph holds their addresses."""

    def __init__(
        self,
        accelerator: Accelerator,
        function: Callable[..., Results],
        size: int,
        item: Sequence[NDArray[Any]],
        shared: Sequence[Tensor],
    ) -> None:
        self._accelerator, self._function = accelerator, function
        self._inputs = [
            accelerator.pinned((size, *a.shape), getattr(torch, a.dtype.name)) for a in item
        ]
        self._outputs: list[Tensor] = []
        self.input_arrays = [tensor.numpy() for tensor in self._inputs]
        self.output_arrays: list[NDArray[Any]] = []
        self.shared = [torch.empty_like(tensor) for tensor in shared]
        self.replay: Callable[[], Sequence[Tensor]] | None = None

    def run(self) -> Sequence[Tensor]:
        results, kept = self._function(*map(self._accelerator.upload, self._inputs), *self.shared)
        if not self._outputs:
            self._outputs = [self._accelerator.pinned(one.shape, one.dtype) for one in results]
            self.output_arrays = [tensor.numpy() for tensor in self._outputs]
        for output, result in zip(self._outputs, results, strict=True):
            output.copy_(result.contiguous(), non_blocking=True)
        return kept


@contextmanager
def tensor_cores(precision: Precision) -> Iterator[None]:
    """Use TF32 for float32 products within the block, unless `precision` is fp32."""
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision
    matmul.fp32_precision = before if precision is Precision.FP32 else "tf32"
    try:
        yield
    finally:
        matmul.fp32_precision = before
