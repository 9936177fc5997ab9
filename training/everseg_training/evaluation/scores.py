"""A class's score on each of its examples. Its file holds them, for the next version's gate."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from everseg_cascade.classes.card import Quality
from everseg_cascade.tensors import Tensors
from everseg_training.evaluation.metrics import mean_of, pooled_gain

_STANDARD_ERRORS = 2
_MIN_LOSS = 0.015
"""A smaller loss passes, however consistent it is."""
_MAX_MEAN_LOSS = 0.1
"""A larger loss fails, however uneven: among few photos, ruining one or two looks like noise."""
_MIN_PHOTOS = 3
_COLLAPSE = 0.3
"""With fewer photos, chance is unknown, and only so large a loss fails."""


class Key(NamedTuple):
    """The first 64 bits of two digests."""

    photo: int
    labels: int


class Score(NamedTuple):
    """How the class, alone in a layer, answers one photo."""

    truth: bool
    present: bool
    confidence: float
    intersection: int = 0
    union: int = 0
    """In the photo's pixels. Both are 0 where there is no mask to compare."""
    own_iou: float = 0
    """Of the head's mask, whether or not the class was found present."""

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
        """None where the file has none, or none that can be read: no answer depends on them."""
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
        """Those of the examples that both have, with the same labels."""
        shared = sorted(self.by_example.keys() & other.by_example.keys())
        return Scores({key: self.by_example[key] for key in shared})

    def quality(self) -> Quality:
        """The IoU is pooled over the photos, as `evaluate` counts it."""
        scores = list(self.by_example.values())
        iou = error = None
        if any(score.has_mask for score in scores):
            overlaps = np.array([(score.intersection, score.union) for score in scores])
            iou, error = pooled_gain(overlaps * [0, 1], overlaps)
        return Quality(
            iou=iou,
            iou_error=min(error, 1) if error is not None and len(self._masked) > 1 else None,
            recall=mean_of([score.present for score in scores if score.truth]),
            false_alarms=mean_of([score.present for score in scores if not score.truth]),
        )

    def is_worse_than(self, live: "Scores", *, is_corrected: bool = False) -> bool:
        """Beyond chance, on the examples that both have.

        A version that `is_corrected` by answers alone may lose twice as much: it draws tighter
        masks, and what it gains is on photos that the live one never had.
        """
        before, after = live.on(self)._measures(), self.on(live)._measures()
        if len(after["mean"]) < len(before["mean"]):
            return True  # It has lost its masks.
        if 0 < len(before["mean"]) < _MIN_PHOTOS:
            return -pooled_gain(before["mean"], after["mean"])[0] > _COLLAPSE
        for name in ("pooled", "mean") if before["mean"] else ("presence",):
            if len(before[name]) >= _MIN_PHOTOS:
                gain, noise = pooled_gain(before[name], after[name])
                allowed = max(_STANDARD_ERRORS * noise, _MIN_LOSS * (1 + is_corrected))
                if -gain > (min(allowed, _MAX_MEAN_LOSS) if name == "mean" else allowed):
                    return True
        return False

    @property
    def _masked(self) -> list[Score]:
        return [score for score in self.by_example.values() if score.has_mask]

    def _measures(self) -> dict[str, list[tuple[float, float]]]:
        """Each is a numerator and a denominator for each photo.

        The `mean` leaves out presence, whose flips make the `pooled` IoU noisy.
        """
        scores = list(self.by_example.values())
        counts = {truth: sum(score.truth == truth for score in scores) for truth in (False, True)}
        return {
            "pooled": [(score.intersection, score.union) for score in scores],
            "mean": [(score.own_iou, 1) for score in self._masked],
            "presence": [
                ((score.present == score.truth) / counts[score.truth], 1 / counts[score.truth])
                for score in scores
            ],
        }
