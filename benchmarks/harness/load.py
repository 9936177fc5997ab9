"""Sending photos over HTTP, and summing up how long that took."""

import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from typing import Any

import numpy as np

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
