"""Masks as polygons that follow the pixels' edges, so that drawing them gives the mask again."""

from collections.abc import Sequence

import cv2
import numpy as np

from everseg_core.arrays import Points
from everseg_core.masks.crops import Crop
from everseg_core.masks.rle import Rle


def outlines(mask: Rle, tolerance: float = 0) -> list[Points]:
    """One polygon for each connected part, with its holes joined to it.

    A `tolerance` simplifies the polygons, which may then be that many pixels off the edges.
    """
    return trace(mask.crop(), tolerance)


def trace(crop: Crop, tolerance: float = 0) -> list[Points]:
    """Like `outlines`, for a cropped mask."""
    if not crop.mask.any():
        return []
    # OpenCV traces pixel centres. At twice the size, each of those is next to one true corner.
    doubled = np.ascontiguousarray(crop.mask.view(np.uint8).repeat(2, 1).repeat(2, 0))
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    parts: dict[int, list[Points]] = {}
    for index, (contour, links) in enumerate(zip(contours, hierarchy[0], strict=True)):
        corners = ((contour[:, 0] + 1) // 2 + (crop.left, crop.top)).astype(np.float64)
        ring = corners[(corners != np.concatenate([corners[-1:], corners[:-1]])).any(1)]
        if tolerance and len(few := cv2.approxPolyDP(ring.astype("f4"), tolerance, True)) >= 3:
            ring = few[:, 0].astype(np.float64)
        parts.setdefault(index if links[3] < 0 else int(links[3]), []).append(ring)
    return [joined(rings) for rings in parts.values()]


def joined(rings: Sequence[Points]) -> Points:
    """Join rings into one polygon, by bridges of zero width."""
    path = rings[0]
    for ring in rings[1:]:
        nearest = int(np.abs(path - ring[0]).sum(1).argmin())
        path = np.concatenate([path[: nearest + 1], ring, ring[:1], path[nearest:]])
    return path
