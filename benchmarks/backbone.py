"""What merging patches, and `detail=low`, gain in speed and cost in accuracy.

    python benchmarks/backbone.py speed --against PATH_OR_REVISION [--photos N]
    python benchmarks/backbone.py accuracy [--set NAME]... [--split train] [--schedule 3:.2,6:.4]

`speed` races this checkout's server against an older one. `accuracy` scores the same classes on
the exact graph and as served. docs/benchmarks/performance.md gives the method.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import mean, median
from typing import Any

from harness import servers
from harness.load import paired_ratio, send
from harness.photos import DATA, ROOT, validation_photos
from harness.report import machine, show
from threadpoolctl import threadpool_limits

from everseg_cascade.classes.classfile import SUFFIX
from everseg_cascade.networks.backbone import MERGED_GRAPH, BackboneFiles
from everseg_cascade.networks.engine import Engine
from everseg_cascade.networks.hardware import Device, Hardware
from everseg_cascade.options import SegmentOptions
from everseg_datasets import Dataset, open_dataset
from everseg_registry.blobs import digest_of
from everseg_registry.loader import Loader
from everseg_registry.registry import Addition, Registry
from everseg_training.creation import create_registry
from everseg_training.evaluation.scoring import Scorecard, fill
from everseg_training.features import cached_engine
from everseg_training.networks.merged_graph import write_merged_graph
from everseg_training.progress import say
from everseg_training.starter import starter_files

SETS = {
    "voc": "voc2012",
    "polyps": "exports/polyps-binary-masks",
    "potholes": "exports/potholes-yolo",
    "facades": "exports/facades-roboflow",
    "streets": "exports/streets-colour-masks",
    "lanes": "exports/lanes-labelme",
    "tools": "exports/tools-cvat",
}
UNNAMED = {"polyps": ["polyp"]}
"""Black and white masks do not name their class."""
CPU = Hardware(Device.CPU)

Report = dict[str, Any]


def speed(given: argparse.Namespace, work: Path) -> Report:
    """One request at a time, all sides in turn on each photo. Each side makes its own registry."""
    with ExitStack() as stack:

        def serve(name: str, code: Path) -> servers.Server:
            _everseg(code, "init", "--starter", "--registry", work / name)
            options = ("--device", "cpu", *(("--threads", given.threads) if given.threads else ()))
            return stack.enter_context(servers.everseg(name, work / name, *options, code=code))

        old, new = serve("old", _checkout(given.against, work / "code")), serve("new", ROOT)
        sides = {
            "old": old,
            "standard": new,
            "low": replace(new, path="/v1/segment?detail=low"),
            "tags": replace(new, path="/v1/tags"),
            "low_tags": replace(new, path="/v1/tags?detail=low"),
        }
        photos = validation_photos(given.data / SETS["voc"], given.photos)
        for server in sides.values():
            send(server, photos[:2])
        clock: dict[str, list[float]] = defaultdict(list)
        cpu: dict[str, list[float]] = defaultdict(list)
        for photo in photos:
            for name, server in sides.items():
                before = server.cpu_seconds()
                clock[name].append(send(server, [photo]).replies[0].seconds)
                cpu[name].append(server.cpu_seconds() - before)
    pairs = [("standard", "old"), ("low", "standard"), ("low_tags", "tags")]
    return {
        **{f"{a}_vs_{b}": paired_ratio(clock[b], clock[a]) for a, b in pairs},
        # The system counts processor time in ticks too coarse for a single request.
        **{f"{a}_vs_{b}_cpu": round(sum(cpu[b]) / sum(cpu[a]), 3) for a, b in pairs},
        "p50_ms": {name: round(1000 * median(times)) for name, times in clock.items()},
        "cpu_ms": {name: round(1000 * mean(times)) for name, times in cpu.items()},
    }


def accuracy(given: argparse.Namespace, work: Path) -> Report:
    empty = create_registry(work / "empty")
    backbone = empty.backbone(empty.release())
    if given.schedule:
        backbone = _rescheduled(backbone, given.schedule, work)
    served, report = cached_engine(backbone, CPU), {}
    sides = {
        "exact": (replace(served, merged=None), SegmentOptions()),
        "standard": (served, SegmentOptions()),
        "low": (served, SegmentOptions(detail="low")),
    }
    for name in given.set or SETS:
        registry = Registry.open(
            shutil.copytree(work / "empty", work / name, copy_function=os.link)
        )
        registry.register([Addition(path.read_bytes()) for path in _classes(name, given, work)])
        with open_dataset(
            given.data / SETS[name],
            purpose="train" if given.split == "train" else "evaluate",
            names=UNNAMED.get(name, []),
        ) as dataset:
            report[name] = {side: _score(registry, dataset, *how) for side, how in sides.items()}
        say(f"{name}: {report[name]}")
    return report


def _score(registry: Registry, dataset: Dataset, engine: Engine, options: SegmentOptions) -> Report:
    cascade = Loader(registry, lambda _: engine).load(registry.release())
    card = Scorecard(cascade, dataset, dataset.classes, options)
    fill([card], dataset.samples)
    result = card.summary()
    classes = mean(score.iou for score in result.classes.values() if score.iou is not None)
    figures = {"miou": result.miou, "without_background": classes, "map": result.map}
    return {key: value and round(value, 2) for key, value in figures.items()}


def _classes(name: str, given: argparse.Namespace, work: Path) -> list[Path]:
    """Learned from the set's training split, unless the folder of classes has them."""
    if name == "voc":
        return starter_files()
    folder = (given.classes or work / "classes").resolve() / name
    if not folder.exists():
        options = [f"--class={label}" for label in UNNAMED.get(name, [])]
        options += [f"--max-images={given.max_images}"] if given.max_images else []
        source = given.data.resolve() / SETS[name]
        _everseg(ROOT, "learn", source, "--registry", work / "empty", "--out", folder, *options)
    return sorted(folder.glob(f"*{SUFFIX}"))


def _rescheduled(
    files: BackboneFiles, schedule: Mapping[float, float], work: Path
) -> BackboneFiles:
    shutil.copy(files.path("graph-int8"), work / "graph-int8")
    if not write_merged_graph(work, files.network.geometry, schedule):
        sys.exit("that schedule fails the check at export")

    def path(part: str) -> Path:
        return work / part if part == MERGED_GRAPH else files.path(part)

    return replace(files, path=path, digest=lambda part: digest_of(path(part)))


def _schedule(text: str) -> dict[float, float]:
    """BLOCK:SHARE,... for a backbone of 12 blocks."""
    steps = (step.split(":") for step in text.split(","))
    return {int(block) / 12: float(share) for block, share in steps}


def _checkout(source: str, folder: Path) -> Path:
    if Path(source).is_dir():
        return Path(source).resolve()
    archive = folder.with_suffix(".tar")
    subprocess.run(["git", "archive", "--output", archive, source], cwd=ROOT, check=True)
    shutil.unpack_archive(archive, folder)
    return folder


def _everseg(code: Path, *arguments: str | Path) -> None:
    command = [sys.executable, "-m", "everseg", *map(str, arguments)]
    subprocess.run(command, env=servers.environment(code), stdout=sys.stderr, check=True)


def main() -> None:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("--data", type=Path, default=DATA, help="holds voc2012 and exports")
    shared.add_argument("--json", action="store_true", help="print one JSON document")
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    race = commands.add_parser("speed", parents=[shared])
    race.add_argument("--against", required=True, help="an older checkout, or a git revision")
    race.add_argument("--photos", type=int, default=40)
    race.add_argument("--threads", help="of each server; the default is every core")
    race.set_defaults(measure=speed)
    score = commands.add_parser("accuracy", parents=[shared])
    score.add_argument("--set", action="append", choices=SETS, help="default: all")
    score.add_argument("--split", choices=["train", "val"], default="val")
    score.add_argument("--schedule", type=_schedule, help="merge so, in place of the default")
    score.add_argument("--classes", type=Path, help="keep learned classes here, and reuse them")
    score.add_argument("--max-images", type=int, help="to learn each class from")
    score.set_defaults(measure=accuracy)
    given = parser.parse_args()
    servers.exit_on_sigterm()
    threadpool_limits(1, "blas")  # as the command line does
    with tempfile.TemporaryDirectory() as work:
        show({"machine": machine()} | given.measure(given, Path(work)), given.json)


if __name__ == "__main__":
    main()
