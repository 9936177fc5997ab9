"""Check a GPU's answers against the CPU's, and measure it against LitServe.

    python benchmarks/gpu.py --json

Exits 1 if answers are out of tolerance, or if the server fell back to the host. It needs the
`bench` extra. `--device cpu` rehearses the script without a GPU.
"""

import argparse
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from typing import Any

from harness import servers
from harness.load import Burst, flood, latencies, send
from harness.photos import DATA, validation_photos
from harness.report import machine, show
from harness.throughput import agreement
from PIL import Image

from everseg_cascade.device.check import MAX_SCORE_GAP, MIN_SAME_PIXELS
from everseg_cascade.networks.hardware import available_cpus
from everseg_datasets import list_images
from everseg_training.creation import create_registry
from everseg_training.progress import say

PATHS = {"plain": "/v1/segment", "refined": "/v1/segment?refine=true", "objects": "/v1/instances"}
CHECKED = {"plain": 64, "refined": 16, "objects": 16}
"""Photos that are compared with the CPU's answers."""
CLIENTS_A_CORE = {"plain": 20, "refined": 4, "objects": 4}
MAX_COUNT_GAP = 0.05
ON_CPU = ("--device", "cpu", "--runtime", "torch", "--precision", "fp32")


@dataclass(frozen=True)
class Setup:
    work: Path
    registry: Path
    device: str
    photos: Sequence[bytes]
    nuclei: Path
    seconds: float
    """Of each load."""


def measure_everseg(setup: Setup) -> dict[str, Any]:
    """`everseg serve` as it starts with no option: alone, under load, and against the CPU."""
    with servers.everseg("cpu", setup.registry, *ON_CPU) as cpu:
        exact = {
            n: send(replace(cpu, path=p), setup.photos[: CHECKED[n]]) for n, p in PATHS.items()
        }
    report: dict[str, Any] = {}
    options = ("--device", "cuda") if setup.device == "cuda" else ON_CPU
    with servers.everseg("everseg", setup.registry, *options) as running:
        for name, path in PATHS.items():
            server = replace(running, path=path)
            clients = available_cpus() * (CLIENTS_A_CORE[name] if setup.device == "cuda" else 1)
            flood(server, setup.photos, clients, setup.seconds)  # Each worker captures its graphs.
            loaded = flood(server, setup.photos, clients, setup.seconds)
            alone = send(server, setup.photos[:100])
            batched = send(server, setup.photos[: CHECKED[name]], CHECKED[name])
            check = compare(name, batched, exact[name])
            report[name] = {"alone": latencies(alone.replies), "loaded": loaded, "check": check}
            say(f"{name}: {report[name]}")
        warnings = [line for line in running.log().splitlines() if '"level": "warning"' in line]
        ok = not warnings and all(report[name]["check"]["ok"] for name in PATHS)
        return {"ok": ok, "warnings": warnings[:5], "memory_mb": running.memory_mb(), **report}


def compare(name: str, ours: Burst, exact: Burst) -> dict[str, Any]:
    if name == "objects":
        found, true = (
            sum(len(json.loads(r.body)["instances"]) for r in b.replies) for b in (ours, exact)
        )
        return {"ok": abs(found - true) <= MAX_COUNT_GAP * true, "objects": found, "on_cpu": true}
    gap = agreement([ours], [exact])
    return {
        "ok": gap["same_pixels"] >= MIN_SAME_PIXELS and gap["score_gap"] <= MAX_SCORE_GAP,
        **gap,
    }


def measure_nuclei(setup: Setup) -> dict[str, Any]:
    """Learning from 20 photos with an empty cache, and counting in one photo and in a mosaic."""
    registry = shutil.copytree(setup.registry, setup.work / "nuclei", copy_function=shutil.copy)
    options = ["--registry", registry, "--max-images", "20", "--device", setup.device, "--json"]
    command = [sys.executable, "-m", "everseg", "learn", setup.nuclei, *options]
    start = time.perf_counter()
    learned = subprocess.check_output(
        command, env=os.environ | {"EVERSEG_CACHE": str(setup.work / "cache")}
    )
    report: dict[str, Any] = {"learning_seconds": round(time.perf_counter() - start, 1)}
    report["held_out_iou"] = json.loads(learned)["classes"][0]["quality"]["iou"]
    files = list_images(setup.nuclei / "val")
    inputs = {"a_photo": [file.read_bytes() for file in files], "4_megapixels": [mosaic(files)] * 5}
    with servers.everseg("cpu", registry, *ON_CPU) as cpu:
        exact = send(replace(cpu, path=PATHS["objects"]), inputs["4_megapixels"][:1])
    with servers.everseg(
        "everseg", registry, "--device", setup.device, "--workers", "1"
    ) as running:
        server = replace(running, path=PATHS["objects"])
        for name, photos in inputs.items():
            first = send(server, photos)
            report[name] = latencies(send(server, photos).replies)
    return report | compare("objects", replace(first, replies=first.replies[:1]), exact)


def mosaic(files: Sequence[Path], side: int = 2048, cell: int = 256) -> bytes:
    image, corners = Image.new("RGB", (side, side)), range(0, side, cell)
    for place, file in zip(((x, y) for y in corners for x in corners), cycle(files), strict=False):
        image.paste(Image.open(file).crop((0, 0, cell, cell)), place)
    image.save(buffer := io.BytesIO(), "JPEG", quality=95)
    return buffer.getvalue()


def measure_peer(setup: Setup, model: str) -> dict[str, Any]:
    """At the best of a few settings of workers and batch size."""
    cores, results = available_cpus(), {}
    for workers, batch in ((max(cores * 5 // 8, 1), 16), (max(cores * 3 // 4, 1), 32)):
        with servers.litserve(model, setup.registry, setup.device, workers, batch) as server:
            clients = 2 * workers * (batch if setup.device == "cuda" else 1)
            flood(server, setup.photos, clients, 2 * setup.seconds)  # Its first passes are slow.
            loaded = flood(server, setup.photos, clients, setup.seconds)
            flood(server, setup.photos, 2, setup.seconds / 2)
            alone = latencies(send(server, setup.photos[:100]).replies)
            results[server.name] = {"alone": alone, "loaded": loaded}
            say(f"{server.name}: {results[server.name]}")
    best = max(results, key=lambda name: results[name]["loaded"]["a_second"])
    tried = {name: result["loaded"]["a_second"] for name, result in results.items()}
    return {"ok": True, "server": best, **results[best], "tried": tried}


PARTS = {
    "everseg": measure_everseg,
    "nuclei": measure_nuclei,
    "linear": lambda setup: measure_peer(setup, "linear"),
    "yolo": lambda setup: measure_peer(setup, "yolo"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--only", choices=PARTS, nargs="+", default=list(PARTS))
    parser.add_argument("--registry", type=Path, help="with the starters; by default a new one")
    parser.add_argument("--photos", type=int, default=300)
    parser.add_argument("--seconds", type=float, default=4, help="of each load")
    parser.add_argument("--data", type=Path, default=DATA, help="holds voc2012 and small/nuclei")
    given = parser.parse_args()
    servers.exit_on_sigterm()
    report: dict[str, Any] = {"machine": machine()}
    if given.device == "cuda":
        try:
            gpu = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
            report["machine"]["gpu"] = subprocess.check_output(gpu, text=True).strip()
        except (OSError, subprocess.CalledProcessError) as error:
            parser.error(f"no NVIDIA GPU was found: {error}")
    photos = validation_photos(given.data / "voc2012", given.photos)
    with tempfile.TemporaryDirectory() as work:
        if (registry := given.registry) is None:
            create_registry(registry := Path(work) / "registry", starter=True)
        nuclei = given.data / "small" / "nuclei"
        setup = Setup(Path(work), registry, given.device, photos, nuclei, given.seconds)
        for name in given.only:
            report[name] = PARTS[name](setup)
            say(f"{name}: {report[name]}")
    show(report, given.json)
    sys.exit(not all(report[name]["ok"] for name in given.only))


if __name__ == "__main__":
    main()
