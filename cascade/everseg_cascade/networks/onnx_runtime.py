"""The backbone on ONNX Runtime: on the CPU one image at a time, on CUDA in batches."""

import sys
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from everseg_cascade.arrays import Bytes
from everseg_cascade.errors import ParameterError
from everseg_cascade.images.photo import Size
from everseg_cascade.networks.backbone import BackboneOutput
from everseg_cascade.networks.batcher import GPU_BATCH, Batcher
from everseg_cascade.networks.hardware import Device, Precision, available_cpus

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_CUDA_OPTIONS = {
    # An exhaustive search would run again for every new input size.
    "cudnn_conv_algo_search": "HEURISTIC",
    "use_tf32": "0",
}
_OUTPUTS = ("patches", "middle", "summary")

_MAX_THREADS_AN_IMAGE = 16
_CROWDED_SECONDS = 1.0


class OnnxCpuRuntime:
    """A lone image gets all the cores. In a crowd each gets one, which wastes none on waiting.

    Both ways give the same bits. Images never share a pass: int8 takes its scale from the whole
    input, so a result would depend on its neighbours.
    """

    name = "onnx"
    device = Device.CPU

    def __init__(self, graph: Path, precision: Precision, threads: int | None = None) -> None:
        self.precision = precision
        self._threads = threads or available_cpus()
        self.concurrency = max(self._threads, 2)
        self._graph = graph
        self._sessions: dict[int, Any] = {}
        self._opening = threading.Lock()
        self._counting = threading.Lock()
        self._running = 0
        self._crowded_until = 0.0

    def run(self, pixels: Bytes) -> list[BackboneOutput]:
        with self._share() as threads:
            session = self._session(threads)
            passes = (session.run(_OUTPUTS, {"pixels": image[None]}) for image in pixels)
            return [BackboneOutput(*(output[0] for output in outputs)) for outputs in passes]

    def warm_up(self, sizes: Sequence[Size]) -> None:
        self._session(1)
        self.run(np.zeros((1, sizes[0].height, sizes[0].width, 3), np.uint8))

    @contextmanager
    def _share(self) -> Iterator[int]:
        """How many threads the pass within may use."""
        with self._counting:
            self._running += 1
        crowded = self._is_crowded()
        try:
            yield 1 if crowded else min(self._threads, _MAX_THREADS_AN_IMAGE)
        finally:
            self._is_crowded()
            with self._counting:
                self._running -= 1

    def _is_crowded(self) -> bool:
        """It stays so for a moment, since a busy server's passes do not always overlap."""
        now = time.monotonic()
        if self._running > max(self._threads // 4, 1):
            self._crowded_until = now + _CROWDED_SECONDS
        return now < self._crowded_until

    def _session(self, threads: int) -> Any:
        with self._opening:
            if threads not in self._sessions:
                self._sessions[threads] = _open(self._graph, threads, _CPU)
            return self._sessions[threads]


class OnnxBatchedRuntime:
    """For CUDA. It runs on the CPU too, which is how it is tested without a GPU."""

    name = "onnx"
    concurrency = 2 * GPU_BATCH

    def __init__(self, graph: Path, precision: Precision, device: Device) -> None:
        self.precision, self.device = precision, device
        self._session = _open_cuda(graph) if device is Device.CUDA else _open(graph, 1, _CPU)
        batcher = Batcher(self._forward, GPU_BATCH)
        self.run, self.warm_up = batcher.run, batcher.warm_up

    def _forward(self, pixels: Bytes) -> list[BackboneOutput]:
        """Only bytes go to the device, and only halves come back."""
        binding = self._session.io_binding()
        binding.bind_cpu_input("pixels", pixels)
        for name in _OUTPUTS:
            binding.bind_output(name, self.device.value)
        self._session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        return [
            BackboneOutput(*parts) for parts in zip(*binding.copy_outputs_to_cpu(), strict=True)
        ]


def _open_cuda(graph: Path) -> Any:
    if _CUDA not in onnxruntime.get_available_providers():
        raise ParameterError("this build of ONNX Runtime has no CUDA provider")
    with redirect_stdout(sys.stderr):  # It prints what it misses, and stdout may carry JSON.
        onnxruntime.preload_dlls()
    session = _open(graph, 1, (_CUDA, _CUDA_OPTIONS))
    # A provider that fails to load is only logged, and the session runs on the CPU.
    if _CUDA not in session.get_providers():
        raise ParameterError("ONNX Runtime could not load its CUDA provider")
    return session


def _open(graph: Path, threads: int, provider: str | tuple[str, dict[str, str]]) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # It would plan, and keep, a block of memory for every input size.
    options.enable_mem_pattern = False
    # Threads that keep spinning after a run would take the cores from the later stages.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    with warnings.catch_warnings(action="ignore"):
        return onnxruntime.InferenceSession(
            graph,
            options,
            providers=[provider],
            enable_fallback=0,
            # On the CPU that kernel is several times slower than the two that it replaces.
            disabled_optimizers=["SkipLayerNormFusion"] if provider == _CPU else [],
        )
