"""Logistic regression that stays near a prior guess."""

import numpy as np

from everseg_cascade.ops import sigmoid, unit
from everseg_core.arrays import Bools, Floats

_STEPS = 100


def fit_logistic(inputs: Floats, truth: Bools, prior: Floats, pull: float) -> Floats:
    """The weights w that minimise the summed log loss plus `pull` * |w - prior|**2 / 2.

    By accelerated gradient descent, with a free bias that is not returned.
    """
    centred = inputs - inputs.mean(0)
    axis = unit(centred[0] + prior)
    for _ in range(8):
        axis = unit(centred.T @ (centred @ axis))
    steepest = float(np.square(centred @ axis).sum())
    # The bias is one more input, scaled to be as steep as the steepest direction of the others.
    constant = np.full((len(inputs), 1), np.sqrt(steepest / len(inputs)), np.float32)
    design = np.hstack([centred, constant])
    start = np.append(prior, np.float32(0))
    pulls = np.append(np.full_like(prior, pull), np.float32(0))
    rate = 1 / (steepest / 4 + pull)
    weights = ahead = start
    for step in range(_STEPS):
        gradient = (sigmoid(design @ ahead) - truth) @ design + pulls * (ahead - start)
        weights, before = ahead - rate * gradient, weights
        ahead = weights + step / (step + 3) * (weights - before)
    return np.asarray(weights[:-1], np.float32)
