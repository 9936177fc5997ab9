"""Choosing a runtime for the hardware. Nothing is timed, so the choice is deterministic."""

import ctypes
import logging
import sys
from pathlib import Path

from everseg_cascade.networks.backbone import (
    BackboneFiles,
    Runtime,
    graph_part,
)
from everseg_cascade.networks.hardware import Device, Hardware, Precision, RuntimeKind
from everseg_cascade.networks.onnx_runtime import OnnxBatchedRuntime, OnnxCpuRuntime
from everseg_core.errors import Error, ParameterError

logger = logging.getLogger(__name__)


def open_runtime(files: BackboneFiles, hardware: Hardware) -> Runtime:
    """`auto` uses CUDA if it works, and else the CPU. An explicit `cuda` that fails raises."""
    if hardware.device is Device.CUDA:
        return _on_cuda(files, hardware)
    may_use_cuda = hardware.device is Device.AUTO and hardware.precision is not Precision.INT8
    if may_use_cuda and (has_nvidia_driver() or hardware.runtime is RuntimeKind.TORCH):
        try:
            return _on_cuda(files, hardware)
        except ParameterError as error:
            logger.warning("running on the CPU: %s", error)
    return _on_cpu(files, hardware)


def has_nvidia_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def _on_cpu(files: BackboneFiles, hardware: Hardware) -> Runtime:
    precision = hardware.precision
    if hardware.runtime is RuntimeKind.TORCH:
        precision = Precision.FP32 if precision is Precision.AUTO else precision
        return _torch(files, precision, Device.CPU, hardware.threads)
    if precision is Precision.AUTO:
        has_int8 = Precision.INT8 in files.network.faster_graphs
        precision = Precision.INT8 if has_int8 else Precision.FP32
    return OnnxCpuRuntime(_graph(files, precision), precision, hardware.threads)


def _on_cuda(files: BackboneFiles, hardware: Hardware) -> Runtime:
    """The first allowed runtime and precision that passes the probe."""
    if hardware.precision is Precision.INT8:
        raise ParameterError("int8 is for the CPU; on CUDA, use fp16 or fp32")
    kinds, precisions = [hardware.runtime], [hardware.precision]
    if hardware.runtime is RuntimeKind.AUTO:
        kinds = [RuntimeKind.TORCH, RuntimeKind.ONNX]
    if hardware.precision is Precision.AUTO:
        precisions = [Precision.FP16, Precision.FP32]
    faults: dict[str, str] = {}
    for precision in precisions:
        for kind in kinds:
            try:
                runtime = _open_checked(files, kind, precision, hardware.threads)
            except Exception as error:  # The libraries' errors share no base class.
                if isinstance(error, Error) and not isinstance(error, ParameterError):
                    raise  # The registry is at fault, not the GPU.
                faults.setdefault(str(error), f"{kind}: {error}")
                continue
            if faults:
                logger.warning("using %s in %s (%s)", kind, precision, "; ".join(faults.values()))
            return runtime
    raise ParameterError(f"cannot use CUDA ({'; '.join(faults.values())})", code="no_cuda")


def _open_checked(
    files: BackboneFiles, kind: RuntimeKind, precision: Precision, threads: int | None
) -> Runtime:
    """Open a runtime and run the probe, since missing kernels and overflows show only in a pass."""
    if kind is RuntimeKind.TORCH:
        runtime = _torch(files, precision, Device.CUDA, threads)
    elif has_nvidia_driver():
        runtime = OnnxBatchedRuntime(_graph(files, precision), precision, Device.CUDA)
    else:
        raise ParameterError("no NVIDIA driver was found")
    check_on_device(runtime, files)
    return runtime


def check_on_device(runtime: Runtime, files: BackboneFiles) -> None:
    probe = files.probe()
    [output] = runtime.run(probe.pixels[None])
    if fault := probe.fault_in(output.patches):
        raise ParameterError(f"{files.network.name} {fault} in {runtime.precision} on this device")


def _torch(
    files: BackboneFiles, precision: Precision, device: Device, threads: int | None
) -> Runtime:
    if precision is Precision.INT8:
        raise ParameterError("int8 needs the onnx runtime; torch has fp32 and fp16")
    from everseg_cascade.networks.torch_runtime.runtime import TorchRuntime

    return TorchRuntime(files, precision, device, threads)


def _graph(files: BackboneFiles, precision: Precision) -> Path:
    if graph_part(precision) not in files.parts:
        raise ParameterError(
            f"{files.network.name} has no {precision} graph: one is kept only if it is "
            "faster than fp32 and agrees with it"
        )
    return files.path(graph_part(precision))
