"""How a photo's contrast is spread from fine to coarse detail, which changes with its scale."""

import math
from itertools import product

import cv2
import numpy as np
from PIL import Image

from everseg_core.arrays import Floats

OCTAVES = 4
_WINDOW = 384
_WINDOWS = 3
"""The most windows sampled along each side, which bounds the cost."""
_FLOORS = (0.02, 0.03)
"""Added to each contrast, in grey levels, so that a blank photo has a spectrum too."""


def spectrum(image: Image.Image, scale: float = 1) -> Floats:
    """(2, OCTAVES - 1): log contrast ratios of successive octaves, after shrinking by `scale`.

    Row 0 uses the mean absolute contrast, which follows grain. Row 1 uses the root mean square,
    which follows edges.
    """
    sums = np.zeros((2, OCTAVES))
    windows = list(product(*(_spans(side, _WINDOW * scale) for side in image.size)))
    for (left, right), (top, bottom) in windows:
        size = max(round((right - left) / scale), 1), max(round((bottom - top) / scale), 1)
        part = image.resize(size, Image.Resampling.BICUBIC, (left, top, right, bottom))
        grey = np.asarray(part.convert("L"), np.float32)
        for octave in range(OCTAVES):
            coarser = np.asarray(cv2.pyrDown(grey), np.float32)
            band = grey - cv2.pyrUp(coarser, dstsize=grey.shape[::-1])
            sums[:, octave] += np.abs(band).mean(), np.square(band).mean()
            grey = coarser
    contrasts = (sums / len(windows)) ** [[1], [0.5]] + np.array(_FLOORS)[:, None]
    return np.asarray(np.diff(np.log(contrasts)), np.float32)


def _spans(length: int, longest: float) -> list[tuple[int, int]]:
    count = min(math.ceil(length / longest), _WINDOWS)
    side = min(length // count, round(longest))
    starts = (round((index + 0.5) * length / count - side / 2) for index in range(count))
    return [(start, min(start + side, length)) for start in starts]
