"""An anomaly head's cut, from the scores that good parts get while they are held out."""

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

_REJECTED, _MOST_REJECTED = 0.025, 0.1
"""The share of good parts to reject; and the most that faulty photos may raise it to."""
_SLOPE = 1.5
"""The confidence's log odds rise by this much for each standard deviation of the good scores."""
_LEAST_SPREAD = 0.03
_UNUSUAL, _OUTLYING = 3.0, 3.5
"""Robust standard deviations (Iglewicz and Hoaglin, 1993)."""


@dataclass(frozen=True)
class GoodScores:
    """Taken to be normal, so a new good part's score follows Student's t."""

    mean: float
    spread: float
    count: int
    outliers: Bools
    """Which of the scores lie far above the others. They count for neither mean nor spread."""
    unusual: Bools
    """Which of them the user should look at: the outliers, and any that nearly are."""

    @classmethod
    def of(cls, scores: Sequence[float]) -> Self:
        above = np.array(scores) - np.median(scores)
        robust = max(1.4826 * float(np.median(np.abs(above))), _LEAST_SPREAD)
        # Few scores often lie close together by chance, so they need a wider limit.
        limit = max(_OUTLYING, float(stdtrit(len(scores) - 1, 0.999)))
        usual = np.compress(~(outliers := above > limit * robust), scores)
        spread = max(float(usual.std(ddof=1)), _LEAST_SPREAD)
        return cls(float(usual.mean()), spread, len(usual), outliers, above > _UNUSUAL * robust)

    def cut(self, good: Sequence[float], faulty: Sequence[float]) -> Calibration:
        """Faulty photos move it to where a yes is as likely as a no."""
        own = Calibration(centre=self._level(_REJECTED), slope=_SLOPE / self.spread)
        if not faulty:
            return own
        usual = np.compress(~self.outliers, good).tolist()
        truth = [False] * len(usual) + [True] * len(faulty)
        best = min_confidence_for([own.score(one) for one in (*usual, *faulty)], truth)
        centre = own.centre + float(logit(np.array(best))) / own.slope
        return Calibration(centre=max(centre, self._level(_MOST_REJECTED)), slope=own.slope)

    def rejected_by(self, cut: Calibration) -> float:
        """The share of new good parts, as expected."""
        return float(stdtr(self.count - 1, (self.mean - cut.centre) / self._new_spread))

    @property
    def _new_spread(self) -> float:
        return self.spread * math.sqrt(1 + 1 / self.count)

    def _level(self, rejected: float) -> float:
        return self.mean + float(stdtrit(self.count - 1, 1 - rejected)) * self._new_spread
