"""Where, and at what precision, the user wants the backbone to run."""

from dataclasses import dataclass
from enum import StrEnum

from everseg_cascade.errors import ParameterError


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


class Precision(StrEnum):
    AUTO = "auto"
    FP32 = "fp32"
    FP16 = "fp16"
    INT8 = "int8"


class RuntimeKind(StrEnum):
    AUTO = "auto"
    ONNX = "onnx"
    TORCH = "torch"


@dataclass(frozen=True)
class Hardware:
    device: Device = Device.AUTO
    precision: Precision = Precision.AUTO
    runtime: RuntimeKind = RuntimeKind.AUTO
    threads: int | None = None
    """The default is `available_cpus()`."""

    @classmethod
    def checked(cls, device: str, precision: str) -> "Hardware":
        try:
            return cls(Device(device), Precision(precision))
        except ValueError as error:
            raise ParameterError(str(error)) from error


def available_cpus() -> int:
    """What this process may use, given its affinity and its container's CPU quota."""
    import joblib

    return int(joblib.cpu_count())
