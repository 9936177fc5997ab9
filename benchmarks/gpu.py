"""Check a GPU's answers against the CPU's, and measure it against LitServe.

    python benchmarks/gpu.py --json

Exits 1 if a runtime does not start or its answers are out of tolerance. It needs the `bench`
extra. `--device cpu` rehearses the script without a GPU.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from counting import discs, teach
from harness import servers
from harness.load import Burst, latencies, rate, send
from harness.photos import DATA, validation_photos
from harness.report import machine, show
from harness.throughput import Runner, agreement, best_litserve, describe, race

from everseg_cascade.networks.batcher import GPU_BATCH
from everseg_cascade.networks.hardware import available_cpus
from everseg_cascade.networks.refiner import DECODER
from everseg_cascade.networks.sessions import open_cuda
from everseg_core.drawing.pictures import png
from everseg_core.errors import ParameterError
from everseg_registry.registry import Registry
from everseg_training.creation import create_registry
from everseg_training.progress import say

RUNTIMES = ("onnx", "torch")
MIN_SAME_PIXELS = 0.99
MAX_SCORE_GAP = 0.01
CHECKED_PHOTOS = 64
REFINED_PHOTOS = 16


def check(registry: Path, options: Sequence[str], photos: Sequence[bytes], exact: Burst) -> Any:
    with servers.everseg("everseg", registry, *options) as server:
        alone, again = send(server, photos), send(server, photos)
        batched = send(server, photos, 2 * GPU_BATCH)
    gaps = {"against_cpu": agreement([alone], [exact]), "batched": agreement([batched], [alone])}
    repeats = [reply.body for reply in alone.replies] == [reply.body for reply in again.replies]
    within = all(
        gap["same_pixels"] >= MIN_SAME_PIXELS and gap["score_gap"] <= MAX_SCORE_GAP
        for gap in gaps.values()
    )
    return {"ok": within and repeats, "repeats": repeats, **gaps, **latencies(again.replies)}


def check_refiner(registry: Path, device: str, photos: Sequence[bytes]) -> Any:
    """It needs ONNX Runtime's CUDA provider. A server without that refines on the CPU."""
    if device == "cuda":
        opened = Registry.open(registry)
        try:
            open_cuda(opened.refiner(opened.release()).path(DECODER))
        except ParameterError as error:
            return {"ok": False, "error": str(error)}
    bursts = []
    for where in (device, "cpu"):
        with servers.everseg(where, registry, "--device", where, "--precision", "fp32") as server:
            bursts.append(send(replace(server, path="/v1/segment?refine=true"), photos))
    gap = agreement(bursts[:1], bursts[1:])
    return {"ok": gap["same_pixels"] >= MIN_SAME_PIXELS, **gap, **latencies(bursts[0].replies[1:])}


def check_pixel_heads(work: Path, device: str, runtimes: Sequence[str]) -> Any:
    """One is learned on the device, and must count there as on the CPU, across many tiles."""
    work.mkdir()
    teach(registry := work / "registry", work, head="pixel", device=device)
    image, true = discs(40, 25, 900, 6)
    bursts, counts = {}, {}
    for name, where in {"reference": "cpu", **dict.fromkeys(runtimes, device)}.items():
        options = ("--precision", "fp32") if name == "reference" else ("--runtime", name)
        with servers.everseg(name, registry, "--device", where, *options) as server:
            bursts[name] = send(server, [png(image)] * 2)
            [reply] = send(replace(server, path="/v1/instances"), [png(image)]).replies
            counts[name] = json.loads(reply.body)["counts"].get("disc", 0)
    gaps = {name: agreement([bursts[name]], [bursts["reference"]]) for name in runtimes}
    is_same = all(gap["same_pixels"] >= MIN_SAME_PIXELS for gap in gaps.values())
    counted = all(abs(count - len(true)) <= len(true) / 100 for count in counts.values())
    seconds = {name: round(burst.replies[1].seconds, 2) for name, burst in bursts.items()}
    return {"ok": is_same and counted, "counts": counts, "seconds": seconds, **gaps}


def measure(registry: Path, device: str, runtimes: Sequence[str], photos: Sequence[bytes]) -> Any:
    """One process cannot decode and draw masks as fast as a GPU answers, so several share it."""
    cores, on_gpu = available_cpus(), device == "cuda"
    counts = sorted({1, min(max(cores // 2, 1), 8)})
    settings = [(workers, batch) for workers in counts for batch in (1, GPU_BATCH)]
    with ExitStack() as stack:
        prediction = photos[: len(photos) // 3]
        peer = stack.enter_context(best_litserve(registry, device, settings, prediction))
        report = {}
        for runtime in runtimes:
            for count in counts:
                name = f"everseg {runtime}, {count} replicas"
                options = ("--device", device, "--runtime", runtime)
                with servers.everseg(name, registry, *options, replicas=count) as server:
                    runner = Runner(server, count * (2 * GPU_BATCH if on_gpu else 2))
                    runner.run(prediction)
                    bursts = race({name: runner, "peer": peer.runner}, photos, 3)
                    ratio = round(rate(bursts[name]) / rate(bursts["peer"]), 2)
                    report[name] = {"vs_litserve": ratio, **describe(runner, bursts[name])}
        best = max(report.values(), key=lambda result: result["images_a_second"])
        return {
            "vs_litserve": best["vs_litserve"],
            "images_a_second": best["images_a_second"],
            "loaded": report,
            "litserve": describe(peer.runner, bursts["peer"]) | {"tried": peer.tried},
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--photos", type=int, default=3000, help="for each measurement")
    parser.add_argument("--voc", type=Path, default=DATA / "voc2012", help="PASCAL VOC 2012")
    given = parser.parse_args()
    servers.exit_on_sigterm()
    report: dict[str, Any] = {"machine": machine(), "checks": {}}
    if given.device == "cuda":
        try:
            report["machine"]["gpu"] = subprocess.check_output(["nvidia-smi", "-L"], text=True)
        except (OSError, subprocess.CalledProcessError) as error:
            parser.error(f"no NVIDIA GPU was found: {error}")
    few = validation_photos(given.voc, min(given.photos, CHECKED_PHOTOS))
    with tempfile.TemporaryDirectory() as work:
        registry = Path(work) / "registry"
        create_registry(registry, starter=True)
        with servers.everseg("cpu", registry, "--device", "cpu", "--precision", "fp32") as server:
            exact = send(server, few, available_cpus())
        for runtime in RUNTIMES:
            say(f"Checking: {runtime}")
            # Named, so that a fallback to fp32 cannot pass for fp16.
            precision = "fp16" if given.device == "cuda" else "fp32"
            options = ("--device", given.device, "--runtime", runtime, "--precision", precision)
            try:
                report["checks"][runtime] = check(registry, options, few, exact)
            except RuntimeError as error:
                report["checks"][runtime] = {"ok": False, "error": str(error)}
        say("Checking: the refiner")
        report["checks"]["refiner"] = check_refiner(registry, given.device, few[:REFINED_PHOTOS])
        runtimes = {name: report["checks"][name] for name in RUNTIMES}
        if working := [name for name, result in runtimes.items() if "error" not in result]:
            say("Checking: pixel heads")
            report["checks"]["pixel"] = check_pixel_heads(
                Path(work, "discs"), given.device, working
            )
            photos = validation_photos(given.voc, given.photos)
            report |= measure(registry, given.device, working, photos)
    show(report, given.json)
    sys.exit(not all(result["ok"] for result in report["checks"].values()))


if __name__ == "__main__":
    main()
