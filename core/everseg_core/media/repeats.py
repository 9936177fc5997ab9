"""Detecting near-duplicate photos, such as those from a camera on a still scene."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from everseg_core.media.photo import Photo, Size

PerceptualHash = NDArray[np.int16]

_CELLS = 48
_CHANGED_LEVELS = 16
"""A cell has changed if its mean colour moves by more levels. Noise and compression do not."""
_MIN_CHANGED_SHARE = 0.005


def perceptual_hash(photo: Photo) -> PerceptualHash:
    image = photo.decode(Size(4 * _CELLS, 4 * _CELLS))
    cells = np.asarray(image.resize((_CELLS, _CELLS), Image.Resampling.BOX), np.int16)
    return cells - np.int16(np.median(cells))  # Cancel drift in exposure.


def repeats(one: PerceptualHash, other: PerceptualHash, share: float | None = None) -> bool:
    """Whether less than `share` of the two hashes' cells differ."""
    return bool(
        (np.abs(one - other).max(2) > _CHANGED_LEVELS).mean() < (share or _MIN_CHANGED_SHARE)
    )
