"""Where, and at what precision, the user wants the backbone to run."""

import math
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from everseg_core.errors import ParameterError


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


def available_cpus(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The number of CPUs that this process may use, given its affinity and its cgroup's quota."""
    count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError):
            quota, period = " ".join((cgroup / file).read_text() for file in files).split()
            count = min(count, math.ceil(int(quota) / int(period))) if quota.isdecimal() else count
    return count
