"""Defects from good parts alone: what `learn` finds from 20 photos, and what it costs.

    python benchmarks/anomalies.py DATA [--row ROW]... [--seeds 0 1 2] [--work DIR]

docs/benchmarks/anomalies.md describes the rows. Rates are in percent. `patchcore` needs anomalib.
"""

from collections.abc import Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness.courses import Course, Figures, run_courses, time_ratio
from PIL import Image

import everseg
from everseg_datasets import list_images, open_dataset

SETS = ("bottles", "solar-cells", "screws", "tiles")


class Parts(NamedTuple):
    taught: Sequence[Path]
    good: Sequence[Path]
    faulty: Sequence[Path]


def parts_of(course: Course, name: str) -> Parts:
    if name != "tiles":
        folder = course.data / "inspection" / name
        return Parts(*(list_images(folder / s) for s in ("train/good", "test/good", "test/faulty")))
    good, faulty = {}, {}
    for split in ("train", "val"):
        with open_dataset(course.data / "small/defects", split=split) as dataset:
            good[split] = [one.image for one in dataset.samples if not one.present]
            faulty[split] = [one.image for one in dataset.samples if one.present]
    return Parts(good["train"][:20], good["val"], faulty["val"])


def auroc(good: Sequence[float], faulty: Sequence[float]) -> float:
    return float(50 * (1 + np.sign(np.subtract.outer(faulty, good)).mean()))


def learn(course: Course, name: str, detail: str) -> Figures:
    (folder := course.work / name).mkdir(exist_ok=True)
    for photo in parts_of(course, name).taught:
        (folder / photo.name).write_bytes(photo.read_bytes())
    return course.learn(
        f"{name}-{detail}", "--class", "defect", "--good", folder, "--detail", detail
    )


def rates(course: Course, name: str, detail: str = "standard") -> Figures:
    """A photo that is `unchecked` is not passed, so it counts as rejected, at the top."""
    cost, parts = learn(course, name, detail), parts_of(course, name)
    model, unchecked, overlaps = everseg.open(course.registry(f"{name}-{detail}")), [], []

    def confidence(photo: Path) -> float:
        answer = model.tags(photo, classes=["defect"])
        unchecked.extend(answer.unchecked)
        return 1 if answer.unchecked else answer.tags[0].confidence

    good, faulty = (np.array([*map(confidence, photos)]) for photos in parts[1:])
    for photo in parts.faulty:
        if (drawn := photo.parents[2] / f"ground_truth/faulty/{photo.stem}_mask.png").exists():
            truth = np.asarray(Image.open(drawn)) > 0
            mask = np.any([truth & False, *(s.mask for s in model.segment(photo).segments)], 0)
            overlaps.append((mask & truth).sum() / max((mask | truth).sum(), 1))
    return {
        "photos": [len(photos) for photos in parts],
        "auroc": auroc(good.tolist(), faulty.tolist()),
        "found": 100 * (faulty > 0.5).mean(),
        "false_alarms": 100 * (good > 0.5).mean(),
        "unchecked": len(unchecked),
        "iou": 100 * np.mean(overlaps) if overlaps else None,
        **cost,
    }


def cost(course: Course) -> Figures:
    """A request's CPU time, over the same request with the class not routed."""
    learn(course, "bottles", "standard")
    model, parts = everseg.open(course.registry("bottles-standard")), parts_of(course, "bottles")
    plain = partial(model.segment, threshold=1)
    return {
        "good": time_ratio(model.segment, plain, parts.good),
        "faulty": time_ratio(model.segment, plain, parts.faulty),
        "file_mb": len(model.export("defect")) / 1e6,
    }


def thousand(course: Course) -> Figures:
    """Learning from 1,000 photos: the good bottles, each turned in many ways."""
    (folder := course.work / "thousand").mkdir(exist_ok=True)
    for number, photo in enumerate(islice(cycle(parts_of(course, "bottles").taught), 1000)):
        Image.open(photo).rotate(number * 0.36, fillcolor="white").save(folder / f"{number}.jpg")
    return course.learn("thousand", "--class", "defect", "--good", folder)


def patchcore(course: Course) -> Figures:
    """AUROC on each set, and a photo's CPU time over ours."""
    for name in SETS:
        learn(course, name, "standard")
    from harness.patchcore_peer import PatchCore

    figures: Figures = {}
    for name in SETS:
        parts, ours = parts_of(course, name), everseg.open(course.registry(f"{name}-standard"))
        peer = PatchCore(parts.taught)
        figures[name] = {
            "auroc": auroc(*([*map(peer.score, photos)] for photos in parts[1:])),
            "time": time_ratio(peer.score, ours.segment, parts.good[:8]),
            "bank_mb": peer.bank_bytes / 1e6,
        }
    return figures


if __name__ == "__main__":
    run_courses(
        __doc__,
        {
            **{name: partial(rates, name=name) for name in SETS},
            **{f"{name}-high": partial(rates, name=name, detail="high") for name in SETS[2:]},
            "cost": cost,
            "thousand": thousand,
            "patchcore": patchcore,
        },
    )
