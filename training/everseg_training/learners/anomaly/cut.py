"""An anomaly head's threshold, from the scores of held-out good parts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtr, stdtrit

from everseg_cascade.calibration import Calibration
from everseg_cascade.ops import logit
from everseg_core.arrays import Bools
from everseg_training.feedback.min_confidence import min_confidence_for

_REJECTED = 0.025
"""The share of good parts to reject."""
_MAX_REJECTED = 0.1
"""Faulty photos may raise that share up to this."""
_SLOPE = 1.5
"""The confidence's log odds rise by this much for each standard deviation of the good scores."""
_MIN_SPREAD = 0.03
# In robust standard deviations (Iglewicz and Hoaglin, 1993).
_UNUSUAL = 3.0
_OUTLYING = 3.5


@dataclass(frozen=True)
class GoodScores:
    """A normal model of good parts' scores, under which a new score follows Student's t."""

    mean: float
    spread: float
    count: int
    outliers: Bools
    """The scores far above the others, which are clipped for the mean and the spread."""
    unusual: Bools
    """The scores to show the user: the outliers, and any that nearly are."""

    @classmethod
    def of(cls, scores: Sequence[float]) -> Self:
        above = np.array(scores) - np.median(scores)
        robust = max(1.4826 * float(np.median(np.abs(above))), _MIN_SPREAD)
        # Few scores often lie close together by chance, so they need a wider limit.
        limit = max(_OUTLYING, float(stdtrit(len(scores) - 1, 0.999)))
        clipped = np.minimum(scores, np.median(scores) + limit * robust)
        spread = max(float(clipped.std(ddof=1)), _MIN_SPREAD)
        flags = above > limit * robust, above > _UNUSUAL * robust
        return cls(float(clipped.mean()), spread, len(scores), *flags)

    def cut(self, good: Sequence[float], faulty: Sequence[float]) -> Calibration:
        """The calibration. Faulty photos move its centre to where a fault is as likely as not."""
        own = Calibration(centre=self._level(_REJECTED), slope=_SLOPE / self.spread)
        if not faulty:
            return own
        usual = np.compress(~self.outliers, good).tolist()
        truth = [False] * len(usual) + [True] * len(faulty)
        best = min_confidence_for([own.score(one) for one in (*usual, *faulty)], truth)
        centre = own.centre + float(logit(np.array(best))) / own.slope
        return Calibration(centre=max(centre, self._level(_MAX_REJECTED)), slope=own.slope)

    def rejected_by(self, cut: Calibration) -> float:
        """The expected share of new good parts that this calibration rejects."""
        return float(stdtr(self.count - 1, (self.mean - cut.centre) / self._new_spread))

    @property
    def _new_spread(self) -> float:
        return self.spread * math.sqrt(1 + 1 / self.count)

    def _level(self, rejected: float) -> float:
        return self.mean + float(stdtrit(self.count - 1, 1 - rejected)) * self._new_spread
