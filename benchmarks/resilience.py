"""The long runs behind docs/benchmarks/resilience.md. Each prints one line of JSON.

    python -m benchmarks.resilience [RUN...]

It needs the dev extra, and nginx, redis-server, weed and docker-compose on PATH. All of its
traffic goes to processes that it starts itself, on loopback.
"""

import argparse
import asyncio
import io
import itertools
import json
import re
import statistics
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
from PIL import Image

from everseg_registry.registry import Addition
from everseg_training.creation import create_registry
from tests.production import drills
from tests.production.stack import REPLICAS, Stack
from tests.production.traffic import Repeating, audit, traffic
from tests.service.test_openapi import fuzz
from tests.support import CAT
from tests.support.jobs import zipped
from tests.support.processes import Server, run
from tests.support.shapes import write_voc

MIB = 2**20


def propagation(samples=12):
    report = {}
    with Stack() as stack:
        report["poll_seconds"] = float(stack.environment("replica-1")["EVERSEG_POLL"])
        for case in ("with_redis", "without_redis"):
            seconds = []
            for index in range(samples):
                time.sleep(index / samples)  # so that publishes fall all over the poll interval
                seconds.append(drills.seconds_until_live(stack))
            report[case] = _spread(seconds)
            stack.kill("redis")
    return report


def churn(operations=1000, warm_up=50):
    with Stack() as stack:
        # Overlapping requests, since a replica's first ones allocate its buffers for good.
        with traffic(stack, clients=8):
            time.sleep(5)
        with traffic(stack, clients=2, pause=1) as readers:
            changes = drills.churn(stack)
            list(itertools.islice(changes, warm_up))
            memory = [[stack.memory(name) for name in REPLICAS]]
            for _ in itertools.islice(changes, operations):
                memory.append([stack.memory(name) for name in REPLICAS])
        by_replica = list(zip(*memory, strict=True))
        return {
            "operations": len(memory) - 1,
            "mib_after_warm_up": [series[0] // MIB for series in by_replica],
            "mib_by_tenths": [
                [size // MIB for size in series[:: max(operations // 10, 1)]]
                for series in by_replica
            ],
            "mib_highest": [max(series) // MIB for series in by_replica],
            **audit(stack, readers.results),
        }


def race():
    with Stack() as stack:
        start = time.perf_counter()
        report = drills.race(stack, publishers=8, each=4)
        return report | {"seconds": round(time.perf_counter() - start)}


def kills():
    report = {}
    with Stack() as stack, tempfile.TemporaryDirectory() as folder:
        for victim in (*REPLICAS, "redis", "s3"):
            report[victim] = drills.kill_while_publishing(stack, victim)
        dataset = zipped(write_voc(Path(folder)))
        job, releases = drills.kill_while_training(stack, dataset, classes="ball", max_images=2)
        report["worker"] = {k: job[k] for k in ("state", "attempts")} | {"releases": len(releases)}
    return report


def overload(seconds=20):
    """Requests arrive at ten times the rate that the server was just measured to sustain."""
    image = CAT.read_bytes()
    with _server() as server:
        server.http.post("/v1/segment", content=image)
        start = time.perf_counter()
        with Repeating(lambda: server.http.post("/v1/segment", content=image), 4) as closed_loop:
            time.sleep(5)
        capacity = len(closed_loop.results) / (time.perf_counter() - start)
        bodies = [image] * round(10 * capacity * seconds)
        return {"capacity": round(capacity, 1), **_flood(server, bodies, 1 / (10 * capacity))}


def large_uploads(count=32):
    """Each kind of 100-megapixel file, `count` at once."""
    photo = Image.open(CAT).convert("RGB").resize((10_000, 10_000))
    flat = Image.new("RGBA", photo.size, (200, 30, 30, 128))
    files = {"jpeg": _saved(photo, "JPEG"), "flat_rgba_png": _saved(flat, "PNG")}
    # Decoders ignore what follows the image, so this costs memory as a detailed photo would.
    files["jpeg_of_60_mib"] = files["jpeg"].ljust(60 * MIB, b"\0")
    del photo, flat
    with _server() as server:
        server.http.post("/v1/segment", content=CAT.read_bytes())
        return {kind: _flood(server, [file] * count, 0) for kind, file in files.items()}


def many_classes(count=1000):
    """`everseg register` of one more class, in a fresh process, beside `count` in its layer."""
    with tempfile.TemporaryDirectory() as temporary:
        folder, seconds = Path(temporary), []
        registry = create_registry(folder / "registry")
        registry.register([Addition(drills.new_class()[1]) for _ in range(count)])
        for _ in range(3):
            (folder / "one.everseg").write_bytes(drills.new_class()[1])
            start = time.perf_counter()
            result = run("register", folder / "one.everseg", "--registry", folder / "registry")
            seconds.append(time.perf_counter() - start)
            assert result.returncode == 0, result.stderr
        start = time.perf_counter()
        run("--version")
        return {
            "seconds": _spread(seconds),
            "of_which_imports": round(time.perf_counter() - start, 2),
        }


def schema(examples=50):
    with _server() as server, tempfile.TemporaryDirectory() as folder:
        result = fuzz(server, folder, examples)
        cases = re.search(r"\d+ generated.*", result.stdout)
        return {"passed": result.returncode == 0, "cases": cases[0] if cases else result.stdout}


@contextmanager
def _server():
    with tempfile.TemporaryDirectory() as folder:
        create_registry(folder, starter=True)
        with Server(folder) as server:
            yield server


def _flood(server, bodies, interval):
    process = psutil.Process(server.process.pid)
    before = process.memory_info().rss

    def probe():
        return server.http.get("/healthz").raise_for_status().elapsed.total_seconds()

    with (
        Repeating(probe, pause=0.1) as probes,
        Repeating(lambda: process.memory_info().rss, pause=0.02) as memory,
    ):
        answers = asyncio.run(_post_all(httpx.URL(server.url).port, bodies, interval))
    return {
        "statuses": Counter(status for status, _ in answers),
        "seconds_to_503": _spread([seconds for status, seconds in answers if status == 503]),
        "seconds_to_200": _spread([seconds for status, seconds in answers if status == 200]),
        "seconds_to_healthz": _spread(probes.results),
        "mib_before": before // MIB,
        "mib_highest": max(memory.results) // MIB,
    }


async def _post_all(port, bodies, interval):
    """On bare sockets: like curl, and unlike httpx, it takes an answer that comes mid-upload."""

    async def send(writer, body):
        for offset in range(0, len(body), MIB):
            writer.write(body[offset : offset + MIB])
            await writer.drain()

    async def post(index, body):
        await asyncio.sleep(index * interval)
        start = time.perf_counter()
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(
            b"POST /v1/segment HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
            % len(body)
        )
        sending = asyncio.create_task(send(writer, body))
        status = int((await reader.readline()).split()[1])
        sending.cancel()
        writer.transport.abort()
        return status, time.perf_counter() - start

    return await asyncio.gather(*itertools.starmap(post, enumerate(bodies)))


def _saved(image, kind):
    buffer = io.BytesIO()
    image.save(buffer, kind, compress_level=1)
    return buffer.getvalue()


def _spread(values):
    return values and {"median": round(statistics.median(values), 3), "max": round(max(values), 3)}


RUNS = {
    one.__name__: one
    for one in (propagation, churn, race, kills, overload, large_uploads, many_classes, schema)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "runs", nargs="*", metavar="RUN", help=f"of {', '.join(RUNS)}; default: all"
    )
    names = parser.parse_args().runs or list(RUNS)
    if unknown := set(names) - set(RUNS):
        parser.error(f"there is no run {unknown.pop()!r}")
    for name in names:
        print(json.dumps({name: RUNS[name]()}), flush=True)
