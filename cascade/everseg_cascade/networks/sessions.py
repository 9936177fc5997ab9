"""ONNX Runtime's sessions, and how their passes share the processor."""

import sys
import threading
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import onnxruntime

from everseg_cascade.errors import ParameterError
from everseg_cascade.networks.hardware import available_cpus

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_CUDA_OPTIONS = {
    # An exhaustive search would run again for every new input size.
    "cudnn_conv_algo_search": "HEURISTIC",
    "use_tf32": "0",
}
_MAX_THREADS_A_PASS = 16
_CROWDED_SECONDS = 1.0


class _Load:
    """The passes that are running in this process, of whichever graph."""

    def __init__(self) -> None:
        self._counting = threading.Lock()
        self._running = 0
        self._crowded_until = 0.0

    @contextmanager
    def share(self, threads: int) -> Iterator[int]:
        """How many of `threads` the pass within may use."""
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
        """It stays so for a moment, since a busy server's passes do not always overlap."""
        now = time.monotonic()
        if self._running > max(threads // 4, 1):
            self._crowded_until = now + _CROWDED_SECONDS
        return now < self._crowded_until


_LOAD = _Load()


class CpuGraph:
    """A lone pass gets all the cores. In a crowd each gets one, which wastes none on waiting.

    Both ways give the same bits.
    """

    def __init__(self, graph: Path, threads: int | None = None) -> None:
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


def open_cuda(graph: Path) -> Any:
    if _CUDA not in onnxruntime.get_available_providers():
        raise ParameterError("this build of ONNX Runtime has no CUDA provider")
    with redirect_stdout(sys.stderr):  # It prints what it misses, and stdout may carry JSON.
        onnxruntime.preload_dlls()
    session = open_session(graph, 1, (_CUDA, _CUDA_OPTIONS))
    # A provider that fails to load is only logged, and the session runs on the CPU.
    if _CUDA not in session.get_providers():
        raise ParameterError("ONNX Runtime could not load its CUDA provider")
    return session


def open_session(
    graph: Path, threads: int, provider: str | tuple[str, dict[str, str]] = _CPU
) -> Any:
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
