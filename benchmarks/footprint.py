"""What the main job costs: learning a class, starting a server, and going live.

    python benchmarks/footprint.py POTHOLES [--large DATASET]

POTHOLES is a YOLO polygon dataset of one class, with `images/train` and `labels/train`.
DATASET is any dataset of one class, with hundreds of photos. Prints one JSON document.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
from harness.commands import EVERSEG, Run, run_everseg
from harness.servers import free_port, wait_for


def copy_of(source: Path, target: Path, count: int, distinct: int) -> Path:
    """`count` images, going round the first `distinct` of the source's."""
    images = sorted((source / "images" / "train").iterdir())[:distinct]
    for folder in ("images", "labels"):
        (target / folder / "train").mkdir(parents=True)
    for number, image in zip(range(count), itertools.cycle(images)):
        label = source / "labels" / "train" / f"{image.stem}.txt"
        (target / "images" / "train" / f"{number}{image.suffix}").write_bytes(image.read_bytes())
        (target / "labels" / "train" / f"{number}.txt").write_bytes(label.read_bytes())
    (target / "data.yaml").write_text("train: images/train\nnames: [new]\n")
    return target


def run_or_exit(*arguments: str, **environment: str) -> Run:
    run = run_everseg(*arguments, **environment)
    if run.exit_code:
        sys.exit(f"{arguments[0]} failed:\n{run.stderr}")
    return run


def learn(dataset: Path, registry: Path, cache: Path, *options: str) -> dict[str, float]:
    """With a patch head. The other heads have benchmarks of their own."""
    arguments = ["learn", str(dataset), "--registry", str(registry), "--replace", "--head", "patch"]
    run = run_or_exit(*arguments, *options, EVERSEG_CACHE=str(cache))
    return {"seconds": run.seconds, "peak_mb": run.peak_mb}


def seconds_until(condition: Callable[[], bool], server: psutil.Popen, limit: float = 300) -> float:
    started = time.perf_counter()
    if wait_for(condition, server, limit, every=0.02):
        return time.perf_counter() - started
    if server.poll() is not None:
        sys.exit(f"the server exited with {server.returncode}")
    sys.exit("timed out")


@contextmanager
def serving(command: list[str], home: Path, cache: Path) -> Iterator[psutil.Popen]:
    """On the default registry, which a first start creates."""
    environment = os.environ | {"XDG_DATA_HOME": str(home), "EVERSEG_CACHE": str(cache)}
    environment.pop("EVERSEG_REGISTRY", None)
    server = psutil.Popen(command, env=environment, stderr=subprocess.DEVNULL)
    try:
        yield server
    finally:
        server.terminate()
        server.wait()


def measure(source: Path, large: Path | None, work: Path) -> dict[str, object]:
    registry, cache = work / "everseg" / "registry", work / "cache"
    # So that the first start, which has a cache of its own, finds the weights downloaded.
    run_or_exit("init", "--registry", str(work / "downloads"))
    port = free_port()
    http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60)
    twenty = copy_of(source, work / "twenty", 20, 20)
    command = [*EVERSEG, "serve", "--port", str(port)]
    with serving(command, work, work / "exports") as server:
        first_start = seconds_until(lambda: http.get("/readyz").is_success, server)
    with serving(command, work, cache) as server:
        start = seconds_until(lambda: http.get("/readyz").is_success, server)
        for image in (twenty / "images" / "train").iterdir():
            http.post("/v1/segment", content=image.read_bytes()).raise_for_status()
        memory = sum(p.memory_info().rss for p in [server, *server.children(recursive=True)])
        cold = learn(twenty, registry, cache)
        live = seconds_until(lambda: http.get("/v1/classes").json()["release"] == 2, server)
    quick = learn(twenty, registry, work / "quick-cache", "--quick")
    # Repeats hit the cache, which leaves just the work that might grow faster than the images do.
    hundreds, thousands = (
        learn(copy_of(source, work / str(n), n, 20), registry, cache) for n in (200, 2000)
    )
    report: dict[str, object] = {
        "first_start_seconds": first_start,
        "warm_start_seconds": start,
        "server_mb": memory / 1e6,
        "learn_20_photos": cold,
        "learn_20_photos_quick": quick,
        "live_after_seconds": live,
        "learn_200_cached": hundreds,
        "learn_2000_cached": thousands,
        "ten_times_the_images": thousands["seconds"] / hundreds["seconds"],
    }
    if large:
        report["learn_large"] = learn(large, registry, work / "large-cache", "--class", "large")
    return report


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("potholes", type=Path)
    parser.add_argument("--large", type=Path, metavar="DATASET")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(measure(given.potholes, given.large, Path(folder)), indent=2))
