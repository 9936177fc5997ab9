"""A job's limits on time and memory, so that a runaway job fails clearly and frees the queue."""

import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

from everseg_core.errors import TooLargeError

DEFAULT_JOB_SECONDS = 4 * 3600
_SHARE_OF_MEMORY = 0.8
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class JobLimits:
    seconds: float = DEFAULT_JOB_SECONDS
    memory_mb: int | None = None
    """By default, 80% of the machine's or container's memory that the worker is not using."""

    def check(self, process: int, started: float) -> None:
        """Raise if the process is over a limit. `started` is a `time.monotonic` value."""
        if time.monotonic() - started > self.seconds:
            message = f"the job exceeded the worker's limit of {self.seconds:g} s (--job-seconds)"
            raise TooLargeError(message, code="job_too_long")
        limit = self.memory_mb or _default_memory_mb()
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(process).memory_info().rss >> 20 > limit:
                message = f"the job exceeded the worker's limit of {limit} MiB (--job-memory-mb)"
                raise TooLargeError(message, code="job_too_large")


@cache
def _default_memory_mb() -> int:
    limits = [psutil.virtual_memory().total]
    for file in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return int(_SHARE_OF_MEMORY * (min(limits) - psutil.Process().memory_info().rss)) >> 20
