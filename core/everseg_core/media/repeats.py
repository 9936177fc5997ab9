"""Whether a photo nearly repeats another, as those of a camera that sees nothing new do."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from everseg_core.media.photo import Photo, Size

PerceptualHash = NDArray[np.int16]

_CELLS = 48
_CHANGE = 16
"""In levels of a cell's mean colour, which noise and compression hardly move."""
_NEW = 0.005


def perceptual_hash(photo: Photo) -> PerceptualHash:
    image = photo.decode(Size(4 * _CELLS, 4 * _CELLS))
    cells = np.asarray(image.resize((_CELLS, _CELLS), Image.Resampling.BOX), np.int16)
    return cells - np.int16(np.median(cells))  # A camera's exposure drifts.


def repeats(one: PerceptualHash, other: PerceptualHash, share: float | None = None) -> bool:
    """Whether less than a `share` of their cells differ."""
    return bool((np.abs(one - other).max(2) > _CHANGE).mean() < (share or _NEW))
