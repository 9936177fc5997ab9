"""Intersection over union, and average precision."""

import math
from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from everseg_cascade.ops import sigmoid
from everseg_core.arrays import Bools, Floats
from everseg_datasets import Masks


class PixelCounts:
    """Pixels summed over images. Index 0 is the background: pixels of none of the classes.

    Each class is counted on its own mask, so labels and answers may overlap, as layers do. Where
    neither does, this is the usual confusion matrix.
    """

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._index = {name: index for index, name in enumerate(classes, 1)}
        self.confusion = np.zeros((len(classes) + 1,) * 2, np.int64)
        """[true, predicted]"""
        self.true = np.zeros(len(classes) + 1, np.int64)
        self.predicted = np.zeros_like(self.true)

        self._boundaries = np.zeros((len(classes) + 1, 2), np.int64)

    def add(self, truth: Masks, answer: Mapping[str, Bools], shape: tuple[int, int]) -> float:
        """Count one image, and return its mean IoU over the classes that either side has."""
        counted = np.ones(shape, bool) if truth.void is None else ~truth.void
        true, predicted = self._planes(truth.by_class, counted), self._planes(answer, counted)
        for column, mask in predicted.items():
            self.predicted[column] += np.count_nonzero(mask)
        for row, mask in true.items():
            self.true[row] += np.count_nonzero(mask)
            for column, other in predicted.items():
                self.confusion[row, column] += np.count_nonzero(mask & other)
        both = true.keys() & predicted.keys() - {0}
        either, nothing = (true.keys() | predicted.keys()) - {0}, np.zeros(shape, bool)
        for i in either:
            # An edge may lie anywhere in the void, which VOC draws around each object.
            answered = answer.get(self._classes[i - 1], nothing)
            bands = (
                boundary(true.get(i, nothing) | (answered & ~counted)) & counted,
                boundary(answered) & counted,
            )
            self._boundaries[i] += [
                np.count_nonzero(f(*bands)) for f in (np.logical_and, np.logical_or)
            ]
        ious = [
            np.count_nonzero(true[i] & predicted[i]) / np.count_nonzero(true[i] | predicted[i])
            for i in both
        ]
        return float(sum(ious) / len(either)) if either else 1.0

    def ious(self) -> list[float | None]:
        """The IoU of the background, then of each class. None if in no label and no answer."""
        hits = self.confusion.diagonal()
        unions = self.true + self.predicted - hits
        return [float(h / u) if u else None for h, u in zip(hits, unions, strict=True)]

    def boundary_ious(self) -> list[float | None]:
        """Each class's boundary IoU. Missed images and false alarms count against it."""
        return [float(both / either) if either else None for both, either in self._boundaries[1:]]

    def _planes(self, masks: Mapping[str, Bools], counted: Bools) -> dict[int, Bools]:
        planes = {
            self._index[name]: m & counted for name, m in masks.items() if name in self._index
        }
        background = counted.copy()
        for mask in planes.values():
            background &= ~mask
        return {0: background, **{index: mask for index, mask in planes.items() if mask.any()}}


def precision_recall(
    truth: ArrayLike, scores: ArrayLike
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Precision and recall at each distinct score, highest first. Needs at least one positive."""
    ranked = np.asarray(scores, float)
    order = np.argsort(-ranked)
    ends = np.flatnonzero(np.diff(ranked[order], append=-np.inf))
    hits = np.cumsum(np.asarray(truth, bool)[order])[ends]
    return hits / (ends + 1), hits / hits[-1]


def average_precision(truth: ArrayLike, scores: ArrayLike) -> float | None:
    """Average precision, uninterpolated, with tied scores grouped. None without a positive."""
    if not np.any(truth):
        return None
    precision, recall = precision_recall(truth, scores)
    return float(precision @ np.diff(recall, prepend=0))


def best_threshold(truth: ArrayLike, scores: ArrayLike) -> float | None:
    """The threshold on `scores`, in steps of 0.01, with the best F1. Ties take the middle one.

    None unless `truth` has both positives and negatives.
    """
    positive, thresholds = np.asarray(truth, bool), np.arange(1, 100) / 100
    if positive.all() or not positive.any():
        return None
    found = np.asarray(scores, float) > thresholds[:, None]
    f1 = 2 * (found & positive).sum(1) / (found.sum(1) + positive.sum())
    best = thresholds[f1 == f1.max()]
    return float(best[len(best) // 2]) if f1.max() else None


def soft_overlap(logits: Floats, share: Floats, labelled: Floats) -> Floats:
    """Soft intersection and union, in patches. An uncertain patch counts as partly covered."""
    sides = np.stack([sigmoid(2 * logits), share])
    return np.asarray(np.stack([sides.min(0), sides.max(0)]) @ labelled, np.float32)


def pooled_gain(before: ArrayLike, after: ArrayLike) -> tuple[float, float]:
    """How much a ratio of sums rose, and its standard error by the jackknife.

    Each is (photos, 2): numerators and denominators, such as intersections and unions.
    """
    sides = np.array([before, after], float).reshape(2, -1, 2)
    totals, count = sides.sum(1, keepdims=True), sides.shape[1]
    sums = np.concatenate([totals, totals - sides], 1)
    old, new = sums[..., 0] / np.maximum(sums[..., 1], 1e-12)
    gain, *without = new - old
    return float(gain), float(np.std(without) * np.sqrt(count - 1)) if count > 1 else np.inf


def boundary(mask: Bools) -> Bools:
    """The mask's pixels within 2% of the image's diagonal of its edge (Cheng et al., 2021)."""
    depth = cv2.distanceTransform(np.pad(mask, 1).astype(np.uint8), cv2.DIST_C, 3)[1:-1, 1:-1]
    return np.asarray(mask & (depth <= max(round(0.02 * math.hypot(*mask.shape)), 1)))


def percent(share: float | None) -> float | None:
    return None if share is None else 100 * share


def mean_of(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None
