"""Servers as real processes on loopback. All but the one being timed are frozen."""

import base64
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

TOKEN = "benchmark"


@dataclass(frozen=True)
class Server:
    name: str
    ports: Sequence[int]
    processes: Sequence[psutil.Process]
    path: str
    encode: Callable[[bytes], bytes]
    """A photo as a request's body."""
    content_type: str
    log: Callable[[], str]

    @contextmanager
    def awake(self) -> Iterator[None]:
        _each(self.processes, psutil.Process.resume)
        try:
            yield
        finally:
            _each(self.processes, psutil.Process.suspend)

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in _family(self.processes))

    def memory_mb(self) -> int:
        """Resident, summed over its processes."""
        return round(sum(p.memory_info().rss for p in _family(self.processes)) / 1e6)


def exit_on_sigterm() -> None:
    """So that a run that is ended from outside leaves no server behind."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))


@contextmanager
def everseg(
    name: str,
    registry: Path,
    *options: str,
    replicas: int = 1,
    program: Sequence[str | Path] = ("-m", "everseg"),
) -> Iterator[Server]:
    command = [*map(str, program), "serve", "--registry", str(registry), "--admin-token", TOKEN]
    with _running([*command, *options], "/readyz", replicas) as (ports, processes, log):
        yield Server(name, ports, processes, "/v1/segment", bytes, "image/jpeg", log.read_text)


@contextmanager
def litserve(model: str, registry: Path, device: str, workers: int, batch: int) -> Iterator[Server]:
    def encode(photo: bytes) -> bytes:
        return json.dumps({"image": base64.b64encode(photo).decode()}).encode()

    command = [str(Path(__file__).with_name("peers.py")), model, str(registry), device]
    with _running([*command, str(workers), str(batch)], "/health", 1) as (ports, processes, log):
        name = f"litserve {model}, {workers} workers, batch {batch}"
        yield Server(name, ports, processes, "/predict", encode, "application/json", log.read_text)


@contextmanager
def _running(
    command: Sequence[str], health: str, count: int
) -> Iterator[tuple[list[int], list[psutil.Process], Path]]:
    env = {k: v for k, v in os.environ.items() if not k.startswith("EVERSEG_") or "CACHE" in k}
    ports: list[int] = []
    processes: list[psutil.Process] = []
    with tempfile.NamedTemporaryFile() as log:
        try:
            for _ in range(count):
                ports.append(free_port())
                arguments = [sys.executable, *command, "--port", str(ports[-1])]
                processes.append(
                    process := psutil.Popen(arguments, env=env, stdout=log, stderr=log)
                )
                _await_health(f"http://127.0.0.1:{ports[-1]}{health}", process, Path(log.name))
            _each(processes, psutil.Process.suspend)
            yield ports, processes, Path(log.name)
        finally:
            _each(processes, psutil.Process.kill)
            psutil.wait_procs(processes)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_for(
    condition: Callable[[], bool], server: subprocess.Popen[bytes], limit: float, every: float
) -> bool:
    """False if the server exits first, or `limit` seconds pass."""
    deadline = time.monotonic() + limit
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if condition():
                return True
        time.sleep(every)
    return False


def _await_health(url: str, process: subprocess.Popen[bytes], log: Path) -> None:
    with httpx.Client(trust_env=False) as client:
        if not wait_for(lambda: client.get(url).is_success, process, limit=600, every=0.1):
            raise RuntimeError(f"the server did not start:\n{log.read_text()[-3000:]}")


def _family(processes: Sequence[psutil.Process]) -> list[psutil.Process]:
    living = [process for process in processes if process.is_running()]
    return [*living, *(child for process in living for child in process.children(recursive=True))]


def _each(processes: Sequence[psutil.Process], act: Callable[[psutil.Process], None]) -> None:
    for process in _family(processes):
        with suppress(psutil.NoSuchProcess):
            act(process)
