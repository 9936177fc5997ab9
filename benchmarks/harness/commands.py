"""The command line in a process of its own, with what it cost."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from typing import Any

EVERSEG = [sys.executable, "-m", "everseg"]


@dataclass(frozen=True)
class Run:
    exit_code: int
    stderr: str
    seconds: float
    peak_mb: int
    cpu_seconds: float


def run_everseg(*arguments: str, **environment: str) -> Run:
    """A child's peak memory starts from its parent's, so the caller must stay the smaller."""
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            [*EVERSEG, *arguments],
            env=os.environ | environment,
            stdout=subprocess.DEVNULL,
            stderr=log,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if usage.ru_maxrss <= resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            raise RuntimeError(f"this process's peak memory hides that of `everseg {arguments[0]}`")
        log.seek(0)
        peak_mb = round(usage.ru_maxrss * 1024 / 1e6)
        return Run(
            os.waitstatus_to_exitcode(status),
            log.read(),
            seconds,
            peak_mb,
            usage.ru_utime + usage.ru_stime,
        )


def everseg_json(*arguments: object) -> Any:
    """What a command prints with `--json`."""
    return json.loads(subprocess.check_output([*EVERSEG, *map(str, arguments), "--json"]))
