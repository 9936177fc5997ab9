"""everseg against its peers and against its bare backbone, on real photos over HTTP, on the CPU.

    python benchmarks/serving.py --json

docs/benchmarks/performance.md gives the method. The peers need the `bench` extra.
"""

import argparse
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from harness import servers
from harness.load import latencies, paired_ratio, rate, send
from harness.many_classes import Trials
from harness.photos import DATA, as_12_megapixels, validation_photos
from harness.report import machine, show
from harness.servers import Server
from harness.throughput import Runner, agreement, best_litserve, describe, race
from threadpoolctl import threadpool_limits

from everseg_cascade.engine import Engine
from everseg_cascade.networks.hardware import Device, Hardware, Precision, available_cpus
from everseg_core.media.photo import Photo
from everseg_datasets import list_images
from everseg_training.creation import create_registry
from everseg_training.progress import say

SECTIONS = ("latency", "throughput", "1000", "10000", "1000-absent", "10000-absent")
ROUNDS = 3

Report = dict[str, Any]


@dataclass(frozen=True)
class Side:
    """everseg at one precision."""

    server: Server
    engine: Engine
    """The same backbone in this process."""


def latency(sides: dict[str, Side], photos: Sequence[bytes]) -> Report:
    """One request at a time, each right after a bare pass of the backbone over the same photo."""
    report: Report = {}
    kinds = {"": photos, "_12mp": [as_12_megapixels(photo) for photo in photos[::4]]}
    for suffix, side in sides.items():
        for kind, bodies in kinds.items():
            bare, replies = [], []
            for body in bodies:
                pixels = side.engine.network.geometry.decode(Photo.from_bytes(body))[None]
                start = time.perf_counter()
                side.engine.serving().run(pixels)
                bare.append(time.perf_counter() - start)
                replies += send(side.server, [body]).replies
            report[f"over_backbone{kind}{suffix}"] = paired_ratio(
                [r.seconds for r in replies], bare
            )
            report[f"alone{kind}{suffix}"] = {
                "backbone_ms": round(1000 * sorted(bare)[len(bare) // 2], 1),
                "body_kb": round(sum(map(len, bodies)) / len(bodies) / 1000),
                **latencies(replies),
            }
    return report


def throughput(sides: dict[str, Side], registry: Path, photos: Sequence[bytes]) -> Report:
    cores = available_cpus()
    counts = sorted({1, max(cores // 4, 1), cores})
    runner, report = Runner(sides[""].server, 2 * cores), {}
    # Our graph takes one image a pass, so a batch would only make its images wait.
    for name, model, batches in (
        ("litserve_same_graph", "graph", (1,)),
        ("litserve_eager", "cascade", (1, 4)),
    ):
        settings = [(workers, batch) for workers in counts for batch in batches]
        with best_litserve(
            registry, "cpu", settings, photos[: len(photos) // ROUNDS], model
        ) as peer:
            bursts = race({"ours": runner, "peer": peer.runner}, photos, ROUNDS)
            report |= {
                f"vs_{name}": round(rate(bursts["ours"]) / rate(bursts["peer"]), 2),
                name: describe(peer.runner, bursts["peer"]) | {"tried": peer.tried},
                f"beside_{name}": describe(runner, bursts["ours"])
                | agreement(bursts["ours"], bursts["peer"]),
            }
    return report


def classes(
    section: str, sides: dict[str, Side], predictions: Trials, photos: Sequence[bytes]
) -> Report:
    count, _, absent = section.partition("-")
    precisions = {suffix: str(side.engine.runtime.precision) for suffix, side in sides.items()}
    result = predictions.run(
        int(count), bool(absent), {precisions[s]: side.server for s, side in sides.items()}, photos
    )
    ratios = {f"at_{section}_classes{s}": result[p]["ratio"] for s, p in precisions.items()}
    ratios[f"tags_at_{section}_classes"] = result[precisions[""]]["tags_ratio"]
    return {**ratios, f"with_{section}_classes": result}


def main() -> None:
    cores = available_cpus()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.add_argument("--only", action="append", choices=SECTIONS, help="repeatable")
    parser.add_argument(
        "--photos", type=int, default=24, help="for each measurement; under load, a core"
    )
    parser.add_argument("--voc", type=Path, default=DATA / "voc2012", help="PASCAL VOC 2012")
    parser.add_argument(
        "--unlabelled",
        type=Path,
        default=DATA / "coco" / "unlabelled",
        help="other photos, whose patches make up the many classes",
    )
    parser.add_argument("--fp32", action="store_true", help="latency and classes in fp32 too")
    given = parser.parse_args()
    servers.exit_on_sigterm()
    sections = given.only or SECTIONS
    threadpool_limits(1, "blas")
    photos = validation_photos(given.voc, given.photos)
    crowd = validation_photos(given.voc, given.photos * max(cores, 2))
    report: Report = {"machine": machine(), "photos": "VOC" if given.voc.is_dir() else "built in"}
    with tempfile.TemporaryDirectory() as work, ExitStack() as stack:
        folder = Path(work) / "registry"
        registry, sides = create_registry(folder, starter=True, refiner="none"), {}
        precisions = {"": Precision.AUTO} | ({"_fp32": Precision.FP32} if given.fp32 else {})
        for suffix, precision in precisions.items():
            backbone = registry.backbone(registry.release())
            engine = Engine.open(backbone, Hardware(Device.CPU, precision))
            engine.warm_up()
            options = ("--device", "cpu", "--precision", precision)
            server = servers.everseg(f"everseg {engine.runtime.precision}", folder, *options)
            sides[suffix] = Side(stack.enter_context(server), engine)
            send(sides[suffix].server, photos[:2])
        report["precision"] = sides[""].engine.runtime.precision
        has_more = given.unlabelled.is_dir()
        others = list_images(given.unlabelled)[: 4 * given.photos + 30] if has_more else []
        predictions, report["seconds"] = Trials(folder, others, given.voc, 4 * given.photos), {}
        measures = {
            "latency": lambda: latency(sides, photos),
            "throughput": lambda: throughput(sides, folder, crowd),
            **{name: partial(classes, name, sides, predictions, photos) for name in SECTIONS[2:]},
        }
        for section, measure in measures.items():
            if section in sections and section[0].isdigit() and not others:
                say(f"Skipping {section} classes: they need --unlabelled DIR")
            elif section in sections:
                say(f"Measuring: {section}")
                start = time.monotonic()
                report |= (found := measure())
                say(", ".join(f"{key} {value}" for key, value in _ratios(found).items()))
                report["seconds"][section] = round(time.monotonic() - start)
    show(_ratios(report) | report, given.json)


def _ratios(report: Report) -> Report:
    return {key: value for key, value in sorted(report.items()) if isinstance(value, float)}


if __name__ == "__main__":
    main()
