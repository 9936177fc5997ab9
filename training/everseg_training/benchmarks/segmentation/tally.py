"""Counting each step's correct and wrong pixels on the validation images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from everseg_core.arrays import Bools, Ints
from everseg_datasets import Sample
from everseg_training.benchmarks.checkpoints import Checkpoints, data_digest
from everseg_training.benchmarks.segmentation.cases import Case, CaseResult, StepModel
from everseg_training.benchmarks.segmentation.protocol import SegmentationStep
from everseg_training.evaluation.metrics import PixelCounts
from everseg_training.progress import track

_CHUNK = 16
"""Images that are held in memory at once, and that a stopped run may have to score again."""


@dataclass(frozen=True, eq=False)
class Tally:
    """One variant's counts. The last axis has the classes in learning order, 0 until learned."""

    pixels: Ints
    """(steps, 3, 1 + classes): intersection, true and predicted pixels. Background is first."""
    scores: NDArray[np.float64]
    """(images, steps, classes)"""
    routed: Bools
    """(images, steps, classes)"""

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.pixels + other.pixels,
            np.concatenate([self.scores, other.scores]),
            np.concatenate([self.routed, other.routed]),
        )


def tally(
    variants: Sequence[Sequence[StepModel]],
    steps: Sequence[SegmentationStep],
    samples: Sequence[Sample],
    encode_cases: Callable[[Sequence[Sample]], list[Case]],
    checkpoints: Checkpoints,
) -> list[Tally]:
    """One tally for each variant, given as its models by step. All share one pass an image."""
    works = [checkpoints.under([model.digest for model in models]) for models in variants]
    parts: list[list[Tally]] = [[] for _ in variants]
    for start in track(range(0, len(samples), _CHUNK), "Scoring"):
        chunk = samples[start : start + _CHUNK]
        name, cases = data_digest(chunk), cache(partial(encode_cases, chunk))
        for models, work, done in zip(variants, works, parts, strict=True):
            data = work.remember(name, partial(_count, models, steps, cases))
            done.append(Tally(**safetensors.numpy.load(data)))
    return [sum(done[1:], done[0]) for done in parts]


def _count(
    models: Sequence[StepModel],
    steps: Sequence[SegmentationStep],
    encode_cases: Callable[[], list[Case]],
) -> bytes:
    cases, order = encode_cases(), steps[-1].known
    shape = (len(cases), len(steps), len(order))
    counted = Tally(
        np.zeros((len(steps), 3, 1 + len(order)), np.int64), np.zeros(shape), np.zeros(shape, bool)
    )
    for image, case in enumerate(cases):
        # The last step first: it asks all routers at once, and the others reuse their scores.
        for step in reversed(range(len(steps))):
            known, answer = steps[step].known, models[step].answer(case)
            labelled = case.sample.present.intersection(known)
            key = (frozenset(answer.masks.items()), labelled)
            counted.pixels[step] += case.recall(key, partial(_pixels, case, answer, known, order))
            counted.scores[image, step] = [answer.scores.get(name, 0) for name in order]
            counted.routed[image, step] = [name in answer.routed for name in order]
    return safetensors.numpy.save(vars(counted))


def _pixels(case: Case, answer: CaseResult, known: Sequence[str], order: Sequence[str]) -> Ints:
    """(3, 1 + classes). The pixels of classes that are not yet known are background."""
    counts = PixelCounts(known)
    # Run lengths decode column by column, and planes that differ in order are slow to compare.
    masks = {
        name: np.ascontiguousarray(rle.decode())
        for name, rle in answer.masks.items()
        if name not in case.sample.unknown
    }
    counts.add(case.truth, masks, case.photo.size[::-1])
    rows = np.stack([counts.confusion.diagonal(), counts.true, counts.predicted])
    return np.pad(rows, ((0, 0), (0, len(order) - len(known))))
