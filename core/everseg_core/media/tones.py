"""Samples of any depth as 8-bit levels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from everseg_core.arrays import Bools, Floats

_STRAY_SHARE, _FEW_STRAYS = 0.001, 16
"""Hot and dead pixels are at most this share of an image or, in a small one, this many."""
_FENCE = 0.5
"""They lie further than this outside the others' band, in its own widths."""
_OFFSET_FROM, _OFFSET_TO = 0.25, 0.4
"""The band's lowest value over its highest. Between these, black moves from 0 to that value."""
_BORDER_OFFSET = 0.9
"""Beside a band that starts so high, zeros are padding."""


def stretch(values: NDArray[Any], no_data: float | None = None) -> NDArray[np.uint8]:
    """Sensors rarely fill their type, so the band in use is spread from black to white.

    A band that starts near 0 keeps 0 as black. Gaps are left out of the band, and are black.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        levels = np.array(values, np.float32, order="C")
        known = np.abs(levels) < 1e38  # Rasters mark gaps with NaN, or the ends of the floats.
        if no_data is not None:
            known &= levels != np.float32(no_data)
    low, high = _band(levels, known)
    if low == 0 and np.count_nonzero(filled := known & (levels != 0)) > np.count_nonzero(known) / 2:
        inner = _band(levels, filled)
        if _BORDER_OFFSET * inner[1] <= inner[0] < inner[1]:
            low, high = inner
    if low > 0:
        is_flat = low == high
        low *= 0 if is_flat else float(np.interp(low / high, (_OFFSET_FROM, _OFFSET_TO), (0, 1)))
    levels[~known] = low
    np.clip(levels, low, high, out=levels)
    levels -= low
    levels *= 255 / (high - low) if high > low else 0
    return np.rint(levels, out=levels).astype(np.uint8)


def _band(levels: Floats, known: Bools) -> tuple[float, float]:
    """The lowest and highest values, without strays: those that are few, alone and far out."""
    if not (values := levels[known]).size:
        return 0, 0
    few = min(max(int(_STRAY_SHARE * values.size), _FEW_STRAYS), values.size // 100)
    values.partition([few, values.size - 1 - few])
    low, high = float(values[few]), float(values[-1 - few])
    lowest, highest = values[: few + 1], values[-1 - few :]
    if lowest.min() < low - _FENCE * (high - low) or highest.max() > high + _FENCE * (high - low):
        # A small, bright thing on a dark field is no stray.
        low = min(low, -_brightest_patch(np.where(known, -levels, -np.inf)))
        high = max(high, _brightest_patch(np.where(known, levels, -np.inf)))
    fence = np.float64(_FENCE * (high - low) or np.inf)
    return float(lowest[lowest >= low - fence].min()), float(highest[highest <= high + fence].max())


def _brightest_patch(levels: Floats) -> float:
    """The highest value that all of some 3 x 3 pixels reach."""
    for _ in range(2):
        levels = np.minimum(np.minimum(levels[:-2], levels[1:-1]), levels[2:]).swapaxes(0, 1)
    return float(levels.max(initial=-np.inf))
