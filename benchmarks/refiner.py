"""What the refiner adds: edges, instances, and masks from boxes.

    python benchmarks/refiner.py DATA [--row NAME]... [--work DIR]

docs/benchmarks/large.md describes the rows. Figures are in percent.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
from harness.accuracy import (
    PLAIN,
    REFINED,
    Bench,
    Figures,
    run_rows,
    starters,
)

from everseg_datasets import Box, Sample
from everseg_training.boxes import masks_from_boxes
from everseg_training.training_set import Recipe, training_set_for


def edges(bench: Bench, name: str, classes: Sequence[bytes], *, instances: bool = False) -> Figures:
    plain, refined = bench.score(name, bench.cascade(classes), PLAIN, REFINED, instances=instances)
    pairs = {
        n: (s.iou, refined.classes[n].iou) for n, s in plain.classes.items() if s.iou is not None
    }
    figures: Figures = {
        "miou": (plain.miou, refined.miou),
        "without_background": (plain.miou_without_background, refined.miou_without_background),
        "boundary_iou": (plain.boundary_iou, refined.boundary_iou),
        "map": plain.map,
        "classes": pairs,
    }
    return figures | (
        {
            "mask_ap50": refined.mask_ap50,
            "mask_ap": refined.mask_ap,
            "count_error": refined.count_error,
        }
        if instances
        else {}
    )


def export(name: str, bench: Bench) -> Figures:
    return edges(bench, name, bench.classes(name), instances=name == "potholes")


def from_boxes(name: str, bench: Bench) -> Figures:
    """Each object gives way to its box; or each connected part, where there are no objects."""
    dataset = bench.dataset(name, "train")
    [label] = dataset.select()

    def boxed(sample: Sample) -> Sample:
        if sample.read_instances is not None:
            boxes = [one.mask.bbox() for one in sample.read_instances()]
        else:
            assert sample.read_masks is not None
            mask = sample.read_masks().by_class[label].astype(np.uint8)
            boxes = [
                row[:4]
                for row in cv2.connectedComponentsWithStats(mask)[2][1:].tolist()
                if row[4] > 50
            ]
        return Sample(sample.image, sample.present, boxes=tuple(Box(label, *box) for box in boxes))

    bare = replace(
        dataset, samples=tuple(map(boxed, dataset.samples)), tag_only=frozenset([label]), pixels={}
    )
    made = masks_from_boxes(bare, [label], bench.networks.refiner())
    learned = bench.learn(f"{name}-boxes", training_set_for(label, made, Recipe()), Recipe())
    sides = {"boxes": [learned], "masks": bench.classes(name)}
    return {
        side: edges(bench, name, classes)["without_background"] for side, classes in sides.items()
    }


EXPORTS = ("potholes", "polyps", "lanes", "tools", "facades", "streets")
ROWS: dict[str, Callable[[Bench], Figures]] = {
    "starters": lambda b: edges(b, "voc", starters(), instances=True),
    **{name: partial(export, name) for name in EXPORTS},
    **{f"{name}-from-boxes": partial(from_boxes, name) for name in EXPORTS[:2]},
}

if __name__ == "__main__":
    run_rows(__doc__, ROWS)
