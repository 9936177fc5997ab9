"""The size, shape and brightness of a mask, in time proportional to its box."""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from everseg_cascade.objects.skeletons import skeleton_length
from everseg_core.answers import Measures
from everseg_core.arrays import Bytes
from everseg_core.masks.crops import Crop
from everseg_core.media.tones import is_gap

_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
_NEIGHBOURS = np.array([[10, 2, 10], [2, 1, 2], [10, 2, 10]], np.float32)
_STEPS = np.zeros(50)
"""An edge pixel's share of the perimeter, by the code of its neighbours (Benkrid and Crookes)."""
_STEPS[[5, 7, 15, 17, 25, 27]] = 1
_STEPS[[21, 33]] = math.sqrt(2)
_STEPS[[13, 23]] = (1 + math.sqrt(2)) / 2


def measure(crop: Crop, samples: NDArray[Any], pixel_size: float | None = None) -> Measures:
    """Measure one object's shape and mean intensity.

    `crop` is not empty. `samples` are the whole photo's, as `Photo.samples` gives them.
    """
    side, canvas = pixel_size or 1, crop.padded()
    moments = cv2.moments(canvas, binaryImage=True)
    area = moments["m00"]
    row, column = moments["m01"] / area + crop.top - 1, moments["m10"] / area + crop.left - 1
    across, down, both = (moments[name] / area for name in ("mu20", "mu02", "mu11"))
    mean, spread = (across + down) / 2, math.hypot((across - down) / 2, both)
    return Measures(
        area=area * side**2,
        centroid=(row * side, column * side),
        perimeter=_perimeter(canvas) * side,
        axis_major_length=4 * math.sqrt(max(mean + spread, 0)) * side,
        axis_minor_length=4 * math.sqrt(max(mean - spread, 0)) * side,
        intensity_mean=_means(samples[crop.window], crop),
        skeleton_length=skeleton_length(crop) * side,
        max_width=_max_width(canvas) * side,
    )


def _perimeter(canvas: Bytes) -> float:
    edge = canvas - np.asarray(cv2.erode(canvas, _CROSS), np.uint8)
    codes = cv2.filter2D(edge, -1, _NEIGHBOURS, borderType=cv2.BORDER_CONSTANT)
    return float(_STEPS[np.asarray(codes, np.uint8)[edge > 0]].sum())


def _max_width(canvas: Bytes) -> float:
    """The diameter of the widest inscribed disc, centred on a pixel (odd) or a corner (even)."""
    corners = canvas[:-1, :-1] & canvas[:-1, 1:] & canvas[1:, :-1] & canvas[1:, 1:]
    odd, even = (
        float(cv2.distanceTransform(points, cv2.DIST_L2, cv2.DIST_MASK_PRECISE).max())
        for points in (canvas, corners)
    )
    return max(2 * odd - 1, 2 * even)


def _means(samples: NDArray[Any], crop: Crop) -> list[float | None]:
    means: list[float | None] = []
    for channel in np.moveaxis(samples, 2, 0):
        values = channel[crop.mask]
        values = values[~is_gap(values)]
        means.append(float(values.mean(dtype=np.float64)) if len(values) else None)
    return means
