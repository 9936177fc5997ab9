"""Opening the runtime that fits the hardware."""

import ctypes.util
import os

from everseg_cascade.backbone import BackboneFiles, Runtime
from everseg_cascade.errors import ParameterError
from everseg_cascade.hardware import Device, Hardware
from everseg_cascade.onnx_runtime import OnnxRuntime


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
