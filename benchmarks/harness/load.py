"""Sending photos over HTTP, and summing up how long that took."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from itertools import cycle
from typing import Any

import numpy as np
import uvloop

from harness.servers import Server


@dataclass(frozen=True)
class Reply:
    seconds: float
    body: bytes
    stages: dict[str, float]
    """In milliseconds, from the Server-Timing header."""


@dataclass(frozen=True)
class Burst:
    seconds: float
    replies: list[Reply]
    """In the order of the photos."""


def send(server: Server, photos: Sequence[bytes], clients: int = 1) -> Burst:
    """Each client sends its next photo as soon as it has the answer to its last."""
    queue = enumerate([server.encode(photo) for photo in photos])
    replies: dict[int, Reply] = {}

    def client(number: int) -> None:
        # The standard library's client, since it takes the least CPU from the server.
        port = server.ports[number % len(server.ports)]
        with closing(HTTPConnection("127.0.0.1", port, timeout=600)) as connection:
            for index, body in queue:
                start = time.perf_counter()
                connection.request("POST", server.path, body, {"Content-Type": server.content_type})
                response = connection.getresponse()
                answer, seconds = response.read(), time.perf_counter() - start
                if response.status != 200:
                    raise RuntimeError(f"{server.name} answered {response.status}: {answer!r}")
                timings = (
                    t.split(";dur=") for t in response.getheader("Server-Timing", "").split(",")
                )
                stages = {t[0].strip(): float(t[1]) for t in timings if len(t) == 2}
                replies[index] = Reply(seconds, answer, stages)

    with server.awake(), ThreadPoolExecutor(clients) as pool:
        start = time.perf_counter()
        list(pool.map(client, range(clients)))
        seconds = time.perf_counter() - start
    return Burst(seconds, [replies[index] for index in range(len(photos))])


def rate(bursts: Sequence[Burst]) -> float:
    """Images a second."""
    return sum(len(burst.replies) for burst in bursts) / sum(burst.seconds for burst in bursts)


def latencies(replies: Sequence[Reply]) -> dict[str, Any]:
    p50, p99 = np.percentile([1000 * reply.seconds for reply in replies], [50, 99])
    stages: dict[str, float] = defaultdict(float)
    for reply in replies:
        for stage, milliseconds in reply.stages.items():
            stages[stage] += milliseconds / len(replies)
    summary = {"requests": len(replies), "p50_ms": round(p50, 1), "p99_ms": round(p99, 1)}
    return summary | ({"stages_ms": {k: round(v, 1) for k, v in stages.items()}} if stages else {})


def paired_ratio(over: Sequence[float], under: Sequence[float]) -> float:
    """The median over pairs, each timed back to back on one photo."""
    return round(float(np.median(np.divide(over, under))), 3)


def flood(server: Server, photos: Sequence[bytes], clients: int, seconds: float) -> dict[str, Any]:
    """Keeps `clients` requests under way. One event loop takes far less CPU than threads would."""
    head = f"POST {server.path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {server.content_type}"
    requests = cycle(
        [
            f"{head}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
            for body in map(server.encode, photos)
        ]
    )
    waits: list[float] = []

    async def client(port: int, end: float) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with closing(writer):
            while (start := time.perf_counter()) < end:
                writer.write(next(requests))
                status, _, headers = (await reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")
                length = headers.lower().split(b"content-length:")[1].split()[0]
                body = await reader.readexactly(int(length))
                if b" 200 " not in status:
                    raise RuntimeError(f"{server.name} answered {status!r}: {body!r}")
                if (now := time.perf_counter()) < end:
                    waits.append(1000 * (now - start))

    async def run() -> None:
        end, ports = time.perf_counter() + seconds, cycle(server.ports)
        await asyncio.gather(*(client(next(ports), end) for _ in range(clients)))

    with server.awake():
        before = server.cpu_seconds()
        uvloop.run(run())
        cores = (server.cpu_seconds() - before) / seconds
    p50, p99 = np.percentile(waits or [np.nan], [50, 99]).round(1)
    summary = {
        "a_second": round(len(waits) / seconds),
        "clients": clients,
        "cores": round(cores, 1),
    }
    return summary | {"p50_ms": p50, "p99_ms": p99}
