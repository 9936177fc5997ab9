"""The backbone on ONNX Runtime."""

import warnings
from pathlib import Path

import onnxruntime

from everseg_cascade.arrays import Bytes
from everseg_cascade.backbone import Features
from everseg_cascade.errors import ParameterError

_CUDA = "CUDAExecutionProvider"
_CPU = "CPUExecutionProvider"


class OnnxRuntime:
    name = "onnx"
    concurrency = 2

    def __init__(self, graph: Path, *, device: str, precision: str, threads: int) -> None:
        self.device = device
        self.precision = precision
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        # Threads that keep spinning after a run would take the cores from the later stages.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if device == "cuda" and _CUDA in onnxruntime.get_available_providers():
            onnxruntime.preload_dlls()
        with warnings.catch_warnings(action="ignore"):
            self._session = onnxruntime.InferenceSession(
                graph, options, providers=[_CUDA if device == "cuda" else _CPU], enable_fallback=0
            )
        # A provider that fails to load is only logged, and the session runs on the CPU.
        if device == "cuda" and _CUDA not in self._session.get_providers():
            raise ParameterError("ONNX Runtime could not load CUDA", code="no_cuda")

    def run(self, pixels: Bytes) -> list[Features]:
        outputs = self._session.run(None, {"pixels": pixels})
        return [Features(*parts) for parts in zip(*outputs, strict=True)]
