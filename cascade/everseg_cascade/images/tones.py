"""Samples of any depth as 8-bit levels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def stretch(values: NDArray[Any], no_data: float | None = None) -> NDArray[np.uint8]:
    """Sensors rarely fill their type, so black is 0 (or the lowest value) and white the highest.

    Gaps are left out of that range, and are black.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        levels = np.array(values, np.float32, order="C")
        known = np.abs(levels) < 1e38  # Rasters mark gaps with NaN, or the ends of the floats.
        if no_data is not None:
            known &= levels != np.float32(no_data)
    low, high = float(levels.min(initial=0, where=known)), levels.max(initial=-1e38, where=known)
    levels[~known] = low
    levels -= low
    levels *= 255 / (high - low) if high > low else 0
    return np.rint(levels, out=levels).astype(np.uint8)
