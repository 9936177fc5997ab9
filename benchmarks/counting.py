"""How the cost of counting grows: 10,000 discs in one photo, over 1,000 in a tenth of it.

    python benchmarks/counting.py [--registry DIR] [--json]

The class is learned from six photos of five discs each, unless --registry has it already.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from timeit import timeit
from typing import Any

import cv2
import numpy as np
from harness.report import machine, show
from PIL import Image
from threadpoolctl import threadpool_limits

import everseg
from everseg_core.drawing.pictures import png
from everseg_core.masks.crops import crops_of
from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Size
from everseg_datasets import Instance
from everseg_datasets.formats.coco import Category, writer
from everseg_datasets.model import Record
from everseg_training.evaluation.mask_ap import MaskAp

PITCH = 32


def discs(columns: int, rows: int, count: int, seed: int) -> tuple[Image.Image, list[Instance]]:
    """Bright discs on noise, each in a cell of a lattice."""
    rng, size = np.random.default_rng(seed), Size(columns * PITCH, rows * PITCH)
    numbers = np.zeros(size[::-1], np.uint16)
    for number, cell in enumerate(rng.permutation(columns * rows)[:count].tolist(), 1):
        y, x = (np.array(divmod(cell, columns)) * PITCH + rng.integers(10, 23, 2)).tolist()
        cv2.circle(numbers, (x, y), 6, number, -1)
    pixels = rng.normal(np.where(numbers > 0, 170, 60), 12).clip(0, 255).astype(np.uint8)
    true = [Instance("disc", Rle.from_crop(crop, size)) for crop in crops_of(numbers).values()]
    return Image.fromarray(pixels).convert("RGB"), true


def teach(registry: Path, folder: Path, **options: Any) -> None:
    with writer(folder / "discs.json", [Category(id=1, name="disc")]) as write:
        for seed in range(6):
            image, true = discs(8, 6, 5, seed)
            image.save(folder / f"{seed}.png")
            write(Record(f"{seed}.png", Size(*image.size), true))
    everseg.learn(folder / "discs.json", registry=registry, **options)


def costs(model: everseg.Model, columns: int, rows: int) -> tuple[int, dict[str, float]]:
    """The count, and each step's seconds of CPU."""
    image, true = discs(columns, rows, columns * rows, 6)
    data = png(image)
    answer = model.instances(data)
    found = [(one.label, one) for one in answer.instances]
    steps: dict[str, Callable[[], object]] = {
        "request": lambda: model.instances(data).model_dump_json(),
        "measured_request": lambda: model.instances(data, measure=True).model_dump_json(),
        "plain_picture": lambda: png(image),
        "overlay": lambda: png(answer.overlay()),
        "label_map": answer.label_map,
        "object_map": answer.object_map,
        "cutout": answer.cutout,
        "mask_ap": lambda: MaskAp(["disc"]).add(true, found, None),
    }
    seconds = {n: timeit(f, timer=time.process_time, number=1) for n, f in steps.items()}
    return len(found), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--registry", type=Path)
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    threadpool_limits(1, "blas")  # as the command line does
    with tempfile.TemporaryDirectory() as scratch:
        registry = given.registry or Path(scratch, "registry")
        if not registry.exists() or "disc" not in everseg.open(registry).classes:
            teach(registry, Path(scratch))
        model, report = everseg.open(registry), {"machine": machine()}
        (few, tenth), (many, whole) = costs(model, 40, 25), costs(model, 125, 80)
    report["counted"] = {"of 1,000": few, "of 10,000": many}
    for name, seconds in whole.items():
        report[name] = {
            "seconds": round(seconds, 2),
            "times_a_tenth": round(seconds / tenth[name], 1),
        }
    show(report, given.json)


if __name__ == "__main__":
    main()
