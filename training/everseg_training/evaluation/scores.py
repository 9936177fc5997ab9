"""A class's score on each example. The class file stores them, for the next version's gate."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from everseg_cascade.classes.card import Quality
from everseg_cascade.tensors import Tensors
from everseg_training.evaluation.margins import margin
from everseg_training.evaluation.metrics import mean_of, pooled_gain

_IOU_SPREAD = 0.25
"""The usual standard deviation of one photo's IoU."""


class Key(NamedTuple):
    """Identifies an example: the first 64 bits of the digests of its photo and its labels."""

    photo: int
    labels: int


class Score(NamedTuple):
    """The class's result on one photo, when it is alone in its layer."""

    truth: bool
    present: bool
    confidence: float
    intersection: int = 0
    union: int = 0
    """Intersection and union are in the photo's pixels, and 0 if there is no mask."""
    own_iou: float = 0
    """The IoU of the head's mask, whether or not the class was judged present."""

    @property
    def has_mask(self) -> bool:
        return self.truth and self.union > 0

    @property
    def fit(self) -> float:
        """From 0 to 1: how well the answer agrees with the labels."""
        if self.has_mask:
            return self.own_iou
        return self.confidence if self.truth else 1 - self.confidence


@dataclass(frozen=True)
class Scores:
    by_example: Mapping[Key, Score]

    @classmethod
    def load(cls, tensors: Tensors) -> "Scores":
        """The stored scores. Empty if they are missing or malformed, since no answer needs them."""
        keys, values = (tensors.get(f"scores.{part}", np.zeros(0)) for part in ("keys", "values"))
        shapes = (len(keys), len(Key._fields)), (len(keys), len(Score._fields))
        if (keys.shape, values.shape) != shapes or not np.isfinite(values).all():
            return cls({})
        rows = zip(keys.tolist(), values.tolist(), strict=True)
        return cls({Key(*key): Score(*value) for key, value in rows})

    def tensors(self) -> Tensors:
        keys = sorted(self.by_example)
        values = np.array([self.by_example[key] for key in keys], np.float64)
        return {"scores.keys": np.array(keys, np.uint64), "scores.values": values} if keys else {}

    def on(self, other: "Scores") -> "Scores":
        """The scores of only those examples that `other` has too, with the same labels."""
        shared = sorted(self.by_example.keys() & other.by_example.keys())
        return Scores({key: self.by_example[key] for key in shared})

    def overlaps(self) -> list[tuple[int, int]]:
        """Intersections and unions, in an order that depends only on the examples."""
        return [(one.intersection, one.union) for _, one in sorted(self.by_example.items())]

    def quality(self) -> Quality:
        """The card's summary. The IoU is pooled over the photos, as in `evaluate`."""
        scores = list(self.by_example.values())
        if not scores:
            return Quality()
        masks, iou, error, half_width = sum(score.has_mask for score in scores), None, None, None
        if masks:
            overlaps = np.array(self.overlaps())
            iou, noise = pooled_gain(overlaps * [0, 1], overlaps)
            if masks > 1:
                error = min(noise, 1)
                half_width = min(margin(error, overlaps[:, 1], _IOU_SPREAD), 1)
        return Quality(
            iou=iou,
            iou_error=error,
            iou_margin=half_width,
            recall=mean_of([score.present for score in scores if score.truth]),
            false_alarms=mean_of([score.present for score in scores if not score.truth]),
            images=sum(bool(score.truth) for score in scores),
            masks=masks,
            negatives=sum(not score.truth for score in scores),
        )
