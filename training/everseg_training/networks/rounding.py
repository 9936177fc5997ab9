"""Rounding a linear layer's weights to int8, so that its outputs change as little as possible."""

import numpy as np
from numpy.typing import NDArray

from everseg_core.arrays import Floats

PAIR_LIMIT = 128
"""Without VNNI, x86 adds the products of rows 2i and 2i + 1 in 16 bits, with saturation.

Inputs reach 255, so a pair of weights may add up to this much. That wastes less than halving
every weight's range does, and the sums are exact on every CPU.
"""

_DAMPING = 0.1
_BLOCK = 64


def round_weights(weights: Floats, covariance: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Quantise (inputs, outputs) weights to int8, with one scale for each output.

    Later rows compensate for each row's rounding error, as far as the inputs' `covariance` allows
    (GPTQ: Frantar et al., 2022).
    """
    pairs = np.abs(weights[:-1:2] + weights[1::2]).max(0, initial=0)
    scale = np.maximum(np.abs(weights).max(0) / 127, pairs / PAIR_LIMIT).clip(1e-20)
    left = weights / scale
    spread = _error_shares(covariance)
    rounded = np.zeros_like(left)
    for start in range(0, len(left), _BLOCK):
        end = min(start + _BLOCK, len(left))
        # Errors of the earlier blocks in one product, and then those of this block row by row.
        targets = left[start:end] + spread[:start, start:end].T @ (left - rounded)[:start]
        for row in range(start, end):
            earlier = slice(start, row)
            target = targets[row - start] + spread[earlier, row] @ (
                left[earlier] - rounded[earlier]
            )
            if row % 2:
                target = target.clip(-PAIR_LIMIT - rounded[row - 1], PAIR_LIMIT - rounded[row - 1])
            rounded[row] = np.rint(target).clip(-127, 127)
    return rounded.astype(np.int8), scale


def _error_shares(covariance: Floats) -> Floats:
    """The unit upper triangle U of `covariance = U D U.T`: row j's share of row i's error."""
    ridge = _DAMPING * max(float(covariance.diagonal().mean()), 1e-20)
    damped = covariance.astype(np.float64) + ridge * np.eye(len(covariance))
    upper = np.linalg.cholesky(damped[::-1, ::-1])[::-1, ::-1]
    return np.asarray(upper / upper.diagonal(), np.float32)
