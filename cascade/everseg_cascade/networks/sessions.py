"""ONNX Runtime's sessions, and how their passes share the processor."""

import logging
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import onnxruntime

from everseg_cascade.networks.hardware import Device, available_cpus
from everseg_core.errors import ParameterError

GraphSource = Path | bytes
"""A graph's file, or its contents."""

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_MAX_THREADS_A_PASS = 16
_CROWDED_SECONDS = 1.0

logger = logging.getLogger(__name__)


class _Load:
    """Counts the passes running in this process, over all graphs."""

    def __init__(self) -> None:
        self._counting = threading.Lock()
        self._running = 0
        self._crowded_until = 0.0

    @contextmanager
    def share(self, threads: int) -> Iterator[int]:
        """Count a pass while it runs, and yield how many of `threads` it may use."""
        with self._counting:
            self._running += 1
        crowded = self._is_crowded(threads)
        try:
            yield 1 if crowded else min(threads, _MAX_THREADS_A_PASS)
        finally:
            self._is_crowded(threads)
            with self._counting:
                self._running -= 1

    def _is_crowded(self, threads: int) -> bool:
        """Whether many passes are running at once, or were a moment ago.

        The delay is needed because a busy server's passes do not always overlap.
        """
        now = time.monotonic()
        if self._running > max(threads // 4, 1):
            self._crowded_until = now + _CROWDED_SECONDS
        return now < self._crowded_until


_LOAD = _Load()


class CpuGraph:
    """A graph on the CPU. A lone pass uses all the cores; under load each pass uses one.

    The results are bit-identical either way.
    """

    def __init__(self, graph: GraphSource, threads: int | None = None) -> None:
        self.threads = threads or available_cpus()
        self._graph = graph
        self._sessions: dict[int, Any] = {}
        self._opening = threading.Lock()

    def run(self, outputs: Sequence[str] | None, inputs: Mapping[str, Any]) -> list[Any]:
        with _LOAD.share(self.threads) as threads:
            return list(self.session(threads).run(outputs, inputs))

    def session(self, threads: int) -> Any:
        with self._opening:
            if threads not in self._sessions:
                self._sessions[threads] = open_session(self._graph, threads)
            return self._sessions[threads]


class CudaGraph:
    """A graph on CUDA. It runs one pass at a time, since each allocates its own memory.

    Missing kernels show only in a pass. So if the first pass fails, with any error, the graph runs
    on the CPU from then on.
    """

    def __init__(self, graph: GraphSource, threads: int | None) -> None:
        self._graph, self._threads = graph, threads
        self._session: Any = None
        self._fallback: CpuGraph | None = None
        self._lock = threading.Lock()

    def run(self, outputs: Sequence[str] | None, inputs: Mapping[str, Any]) -> list[Any]:
        with self._lock:
            if self._session is not None:
                return list(self._session.run(outputs, inputs))
            if self._fallback is None:
                try:
                    results = (session := open_cuda(self._graph)).run(outputs, inputs)
                except Exception as error:  # ONNX Runtime's errors share no base class.
                    logger.warning("an auxiliary graph falls back to the CPU: %s", error)
                    self._fallback = CpuGraph(self._graph, self._threads)
                else:
                    self._session = session
                    return list(results)
        return self._fallback.run(outputs, inputs)


def open_graph(graph: GraphSource, device: Device, threads: int | None) -> CpuGraph | CudaGraph:
    return CudaGraph(graph, threads) if device is Device.CUDA else CpuGraph(graph, threads)


def open_cuda(graph: GraphSource, *, tf32: bool = True) -> Any:
    """Open an ONNX Runtime session on CUDA, or raise.

    Without `tf32`, convolutions stay off the tensor cores, in half precision too.
    """
    if _CUDA not in onnxruntime.get_available_providers():
        raise ParameterError("this build of ONNX Runtime has no CUDA provider")
    with redirect_stdout(sys.stderr):  # It prints warnings, and stdout may carry JSON.
        onnxruntime.preload_dlls()
    # An exhaustive search would run again for every new input size.
    options = {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": str(int(tf32))}
    session = open_session(graph, 1, (_CUDA, options))
    # A provider that fails to load is only logged, and the session runs on the CPU.
    if _CUDA not in session.get_providers():
        raise ParameterError("ONNX Runtime could not load its CUDA provider")
    return session


def open_session(
    graph: GraphSource, threads: int, provider: str | tuple[str, dict[str, str]] = _CPU
) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # Memory patterns would keep a block of memory for every input size.
    options.enable_mem_pattern = False
    # Threads that keep spinning after a run would take the cores from the later stages.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    with warnings.catch_warnings(action="ignore"):
        return onnxruntime.InferenceSession(
            graph,
            options,
            providers=[provider],
            enable_fallback=0,
            # On the CPU the fused kernel is several times slower than the two that it replaces.
            disabled_optimizers=["SkipLayerNormFusion"] if provider == _CPU else [],
        )
