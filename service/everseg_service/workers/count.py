"""Choosing the number of workers. It asks NVML, which creates no CUDA context."""

import logging
import os
import sys

from everseg_cascade.networks.hardware import Device, Hardware, Precision, available_cpus
from everseg_core.errors import ParameterError

logger = logging.getLogger(__name__)

WORKER_GPU_BYTES = 2_500_000_000
"""The most GPU memory that one worker uses."""
TRAINING_GPU_BYTES = 6_000_000_000
"""Left free for a training job."""


def workers_for_cores(cores: int) -> int:
    """One worker a core, leaving two for the supervisor, the kernel and a job."""
    return cores - 2


def worker_count(asked: int | None, hardware: Hardware) -> int:
    """The worker count: `asked`, or 1 on a CPU, or as many as the cores and GPU memory allow."""
    if sys.platform == "win32":
        if asked not in {None, 1}:
            raise ParameterError("--workers above 1 needs Unix sockets, which Windows lacks")
        return 1
    if asked is not None:
        return asked
    if hardware.device is Device.CPU or hardware.precision is Precision.INT8:
        return 1
    if (free := _free_gpu_bytes()) is None:
        return 1
    cores = hardware.threads or available_cpus()
    count = max(min(workers_for_cores(cores), (free - TRAINING_GPU_BYTES) // WORKER_GPU_BYTES), 1)
    logger.info("%d cores and %.1f GB free on the GPU allow --workers %d", cores, free / 1e9, count)
    return count


def _free_gpu_bytes() -> int | None:
    """Free memory on the first of CUDA_VISIBLE_DEVICES, or None without a GPU."""
    import pynvml

    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    if not first.isdecimal() and not first.startswith(("GPU-", "MIG-")):
        return None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    try:
        if first.isdecimal():
            gpu = pynvml.nvmlDeviceGetHandleByIndex(int(first))
        else:  # CUDA also accepts a UUID's prefix.
            gpus = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
            uuids = (uuid for uuid in map(pynvml.nvmlDeviceGetUUID, gpus) if uuid.startswith(first))
            gpu = pynvml.nvmlDeviceGetHandleByUUID(next(uuids, first))
        return int(pynvml.nvmlDeviceGetMemoryInfo(gpu).free)
    except pynvml.NVMLError as error:
        logger.warning("starting one worker, since the GPU's free memory is unknown: %s", error)
        return None
    finally:
        pynvml.nvmlShutdown()
