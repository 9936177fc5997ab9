"""The backbone on ONNX Runtime: on the CPU one image at a time, on CUDA in batches."""

import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from everseg_cascade.networks.adapter import Adapter
from everseg_cascade.networks.backbone import BackboneOutput
from everseg_cascade.networks.batcher import GPU_BATCH, BatchedBackbone, Batcher
from everseg_cascade.networks.hardware import Device, Precision
from everseg_cascade.networks.sessions import (
    CpuGraph,
    CudaGraph,
    open_cuda,
    open_graph,
    open_session,
)
from everseg_core.arrays import Bytes
from everseg_core.media.photo import Size

_OUTPUTS = ("patches", "middle", "summary")


class _AdaptedGraph:
    """The adapter graph, built at first use so that a release without adapters pays nothing."""

    def __init__(self, source: Path, device: Device, threads: int | None) -> None:
        self._source, self._device, self._threads = source, device, threads
        self._graph: CpuGraph | CudaGraph | None = None
        self._opening = threading.Lock()

    def run(self, pixels: Bytes, adapter: Adapter) -> BackboneOutput:
        with self._opening:
            if self._graph is None:
                # Importing onnx-ir takes a second, which only a class with an adapter should pay.
                from everseg_cascade.networks.adapter_graph import adapter_graph

                data = adapter_graph(self._source).SerializeToString()
                self._graph = open_graph(data, self._device, self._threads)
        outputs = self._graph.run(_OUTPUTS, {"pixels": pixels[None], **adapter.arrays})
        return BackboneOutput(*(output[0] for output in outputs))


class OnnxCpuRuntime:
    """Runs one image at a time. In a batch, int8's shared scale would make results interact."""

    name = "onnx"
    device = Device.CPU

    def __init__(self, graph: Path, precision: Precision, threads: int | None = None) -> None:
        self.precision = precision
        self._graph = CpuGraph(graph, threads)
        self.concurrency = max(self._graph.threads, 2)
        self.run_adapted = _AdaptedGraph(graph, self.device, threads).run

    def run(self, pixels: Bytes) -> list[BackboneOutput]:
        passes = (self._graph.run(_OUTPUTS, {"pixels": image[None]}) for image in pixels)
        return [BackboneOutput(*(output[0] for output in outputs)) for outputs in passes]

    def warm_up(self, sizes: Sequence[Size]) -> None:
        self._graph.session(1)
        self.run(np.zeros((1, sizes[0].height, sizes[0].width, 3), np.uint8))


class OnnxBatchedRuntime:
    """The batched runtime for CUDA. It also runs on the CPU, for tests without a GPU."""

    name = "onnx"
    concurrency = 2 * GPU_BATCH

    def __init__(self, graph: Path, precision: Precision, device: Device) -> None:
        self.precision, self.device = precision, device
        on_gpu, tf32 = device is Device.CUDA, precision is not Precision.FP32
        self._session = open_cuda(graph, tf32=tf32) if on_gpu else open_session(graph, 1)
        batched = BatchedBackbone(Batcher(), self._forward, GPU_BATCH)
        self.run, self.warm_up = batched.run, batched.warm_up
        self.run_adapted = _AdaptedGraph(graph, device, 1).run

    def _forward(self, pixels: Bytes) -> list[BackboneOutput]:
        """Copy only uint8 pixels to the device, and only float16 features back."""
        binding = self._session.io_binding()
        binding.bind_cpu_input("pixels", pixels)
        for name in _OUTPUTS:
            binding.bind_output(name, self.device.value)
        self._session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        return [
            BackboneOutput(*parts) for parts in zip(*binding.copy_outputs_to_cpu(), strict=True)
        ]
