"""The benchmark's figures: in percent, except calibration errors. None if nothing was measured."""

from collections.abc import Sequence

import numpy as np

from everseg_core.arrays import Bools, Floats
from everseg_core.base_model import ImmutableModel
from everseg_training.benchmarks.tagging.course import StepPredictions
from everseg_training.benchmarks.tagging.protocol import TaggingStep
from everseg_training.evaluation.metrics import average_precision, mean_of, percent
from everseg_training.learners.kbk.tokens import PRESENT, UNLABELLED, TagMatrix

_BINS = 15


class TaggingStepFigures(ImmutableModel):
    """One step's figures, on the test images that hold a class known by then."""

    step: int
    new: list[str]
    training_images: int
    test_images: int
    map: float | None
    cf1: float | None
    """The mean of the classes' F1, by `present`."""
    of1: float | None
    """F1 over all pairs of an image and a class."""
    forgetting: float | None
    """The mean drop of older classes' AP from its best, measured on all test images."""
    calibration_error: float | None
    present_calibration_error: float | None
    """The calibration error of the present tags alone, since easy absent ones swamp the total."""
    aps: dict[str, float | None]


class TaggingVariantFigures(ImmutableModel):
    method: str
    label: str
    avg_map: float | None
    last_map: float | None
    steps: list[TaggingStepFigures]


class TaggingBenchmark(TaggingVariantFigures):
    """The first method's figures, with the others' in `compared`."""

    protocol: str
    setting: str
    replay: int
    backbone: str
    precision: str
    patches: int
    seed: int
    compared: list[TaggingVariantFigures]


def step_figures(
    answers: Sequence[StepPredictions], steps: Sequence[TaggingStep], labels: TagMatrix
) -> list[TaggingStepFigures]:
    """Score each step. `labels` is (test images, classes), in the order of learning."""
    figures: list[TaggingStepFigures] = []
    names: list[str] = []
    best: dict[int, float] = {}
    for number, (answer, step) in enumerate(zip(answers, steps, strict=True), 1):
        names += step.new
        truth, labelled = labels[:, : len(names)] == PRESENT, labels[:, : len(names)] != UNLABELLED
        counted = labelled & truth.any(1, keepdims=True)
        confidence, present = answer.confidence, answer.present & counted
        aps = _aps(truth, confidence, counted)
        steady = _aps(truth, confidence, labelled)
        now = {column: ap for column, ap in enumerate(steady) if ap is not None}
        figures.append(
            TaggingStepFigures(
                step=number,
                new=list(step.new),
                training_images=len(step.images),
                test_images=int(truth.any(1).sum()),
                map=mean_of(aps),
                cf1=mean_of([f1(t, p) for t, p in zip(truth.T, present.T, strict=True)]),
                of1=f1(truth, present),
                forgetting=mean_of([ap - now[column] for column, ap in best.items()]),
                calibration_error=calibration_error(truth[counted], confidence[counted]),
                present_calibration_error=calibration_error(truth[present], confidence[present]),
                aps=dict(zip(names, aps, strict=True)),
            )
        )
        best = {column: max(ap, best.get(column, 0)) for column, ap in now.items()}
    return figures


def f1(truth: Bools, present: Bools) -> float | None:
    """The F1 score in percent, or None without a positive."""
    if not truth.any():
        return None
    return float(200 * (truth & present).sum() / (truth.sum() + present.sum()))


def calibration_error(truth: Bools, confidence: Floats) -> float | None:
    """The expected calibration error, from 0 to 1, over bins of equal width."""
    if len(truth) == 0:
        return None
    bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - truth)).sum() / len(truth))


def _aps(truth: Bools, confidence: Floats, counted: Bools) -> list[float | None]:
    columns = zip(truth.T, confidence.T, counted.T, strict=True)
    return [percent(average_precision(t[rows], c[rows])) for t, c, rows in columns]
