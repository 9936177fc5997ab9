"""Confidence intervals for a metric that was measured on a few photos."""

import numpy as np
from numpy.typing import ArrayLike

COVERAGE = 0.95

_PRIOR_PHOTOS = 4
"""The weight of the prior spread, in photos."""


def margin(error: float, weights: ArrayLike, usual_spread: float) -> float:
    """Half the width of a t-interval, from a standard error and each photo's weight in the figure.

    A few photos often agree by chance, so their spread is drawn towards the usual one. Where one
    large object outweighs the rest, the photos count as fewer (Kish's effective sample size).
    """
    from scipy.special import stdtrit  # the serving image has no SciPy, and learns nothing

    shares = np.asarray(weights, float) / np.sum(weights)
    count = 1 / float(shares @ shares)
    seen = (count - 1) * error**2 if len(shares) > 1 else 0
    freedom = count - 1 + _PRIOR_PHOTOS
    variance = (seen + _PRIOR_PHOTOS * usual_spread**2 / count) / freedom
    return float(stdtrit(freedom, (1 + COVERAGE) / 2) * np.sqrt(variance))
