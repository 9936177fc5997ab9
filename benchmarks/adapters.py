"""Things of ordinary size: what plain `learn` and plain requests give, and what an adapter costs.

    python benchmarks/adapters.py DATA [--row ROW]... [--seeds 0 1 2] [--work DIR]

docs/benchmarks/large.md describes the rows. Figures are in percent.
"""

from functools import partial
from unittest.mock import patch

import numpy as np
from harness.courses import Course, Figures, run_courses, time_ratio

import everseg
from everseg_cascade import adapting
from everseg_datasets import open_dataset
from everseg_training.training_set import Recipe, training_set_for

PARTS = ("back_bumper", "back_door", "front_bumper", "front_door", "front_glass", "wheel")


def polyps(course: Course, photos: int = 30) -> Figures:
    name, dataset = f"polyps-{photos}", (course.data / "more/polyps", "--class", "polyp")
    cost = course.learn(name, *dataset, "--max-images", photos)
    return course.evaluate(name, *dataset) | cost


def potholes(course: Course) -> Figures:
    dataset = course.data / "exports/potholes-yolo"
    cost = course.learn("potholes", dataset)
    return course.evaluate("potholes", dataset, "--instances") | cost


def car_parts(course: Course) -> Figures:
    """One at a time, into one registry."""
    folder = course.data / "car-parts"
    costs = {part: course.learn("cars", folder / part, step=part) for part in PARTS}
    scores = course.evaluate("cars", folder / "val")
    means = {
        key: np.mean([one[key] for one in scores.values()]) for key in ("recall", "false_alarms")
    }
    return {**scores, "mean": means, "learning": costs}


def red_cells(course: Course) -> Figures:
    dataset = course.data / "blood", "--class", "RBC"
    cost = course.learn("cells", *dataset, "--masks-from-boxes")
    return course.evaluate("cells", *dataset, "--instances") | cost


def cost(course: Course) -> Figures:
    """The polyps' adapter: a request's CPU time over one to the same class with a patch head."""
    dataset = course.data / "more/polyps", "--class", "polyp", "--max-images", 30
    course.learn("polyps-30", *dataset)
    course.learn("polyps-patch", *dataset, "--head", "patch")
    ours, plain = (everseg.open(course.registry(name)) for name in ("polyps-30", "polyps-patch"))
    with open_dataset(dataset[0], names=["polyp"], purpose="evaluate") as found:
        routed = [sample.image for sample in found.samples[:30]]
    others = sorted((course.data / "coco").rglob("*.jpg"))[:30]
    return {
        "routed": time_ratio(ours.segment, plain.segment, routed),
        "not_routed": time_ratio(ours.segment, plain.segment, others),
        "file_mb": len(ours.export("polyp")) / 1e6,
    }


def ridge_share(course: Course) -> Figures:
    """Refits `RIDGE_SHARE`: the polyps' IoU by share, on 60 training photos that were not drawn."""
    folder = course.data / "more/polyps"
    course.learn("polyps-30", folder, "--class", "polyp", "--max-images", 30)
    model, shares = everseg.open(course.registry("polyps-30")), (0, 0.3, 0.6, 1)
    overlaps = np.zeros((len(shares), 2))
    with open_dataset(folder, names=["polyp"], purpose="train") as dataset:
        drawn = training_set_for("polyp", dataset, Recipe(max_images=30, seed=course.seed)).masked
        every = training_set_for("polyp", dataset, Recipe()).masked
        for photo in sorted(every.keys() - drawn.keys())[:60]:
            truth = every[photo]().mask
            for row, share in zip(overlaps, shares, strict=True):
                with patch.object(adapting, "RIDGE_SHARE", share):
                    mask = model.segment(photo).label_map() > 0
                row += (mask & truth).sum(), (mask | truth).sum()
    return dict(zip(map(str, shares), 100 * overlaps[:, 0] / overlaps[:, 1], strict=True))


if __name__ == "__main__":
    run_courses(
        __doc__,
        {
            "polyps-30": polyps,
            "polyps-300": partial(polyps, photos=300),
            "potholes": potholes,
            "car-parts": car_parts,
            "red-cells": red_cells,
            "cost": cost,
            "ridge-share": ridge_share,
        },
    )
