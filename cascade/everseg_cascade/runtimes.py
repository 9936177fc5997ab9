"""Choosing where, and at what precision, the backbone runs."""

import ctypes.util
import os
from dataclasses import dataclass
from enum import StrEnum

from everseg_cascade.backbone import BackboneFiles, Runtime
from everseg_cascade.errors import ParameterError
from everseg_cascade.onnx_runtime import OnnxRuntime


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


class Precision(StrEnum):
    AUTO = "auto"
    FP32 = "fp32"


@dataclass(frozen=True)
class Hardware:
    device: Device = Device.AUTO
    precision: Precision = Precision.AUTO
    threads: int | None = None


def open_runtime(files: BackboneFiles, hardware: Hardware) -> Runtime:
    """`auto` takes CUDA where it works. Asking for CUDA where it does not is an error."""

    def on(device: Device) -> Runtime:
        threads = hardware.threads or os.cpu_count() or 1
        return OnnxRuntime(files.path("graph"), device=device, precision="fp32", threads=threads)

    has_driver = hardware.device is not Device.CPU and ctypes.util.find_library("cuda") is not None
    if hardware.device is Device.CUDA:
        if not has_driver:
            raise ParameterError("cannot use CUDA: no NVIDIA driver was found", code="no_cuda")
        return on(Device.CUDA)
    if has_driver:
        try:
            return on(Device.CUDA)
        except ParameterError:
            pass
    return on(Device.CPU)
