"""Shapes as annotation tools store them. Each becomes a COCO RLE, so unions cost no pixels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pycocotools import mask as coco

from everseg_cascade.arrays import Bools
from everseg_cascade.errors import UnreadableError
from everseg_cascade.images.photo import Size

Rle = dict[str, Any]
Points = NDArray[np.float64]
"""(count, 2): x and y."""

# pycocotools allocates by the length of an outline, and crashes when that fails.
MAX_OUTLINE_PIXELS = 5_000_000


class Shape(Protocol):
    def rle(self, size: Size) -> Rle: ...


@dataclass(frozen=True)
class Polygon:
    points: Points
    relative: bool = False
    """Whether the points are fractions of the image's size, and not pixels."""

    def rle(self, size: Size) -> Rle:
        points = self.points * size if self.relative else self.points
        reach = np.abs(points[0]).sum() + np.abs(np.diff(points, axis=0)).sum()
        if not reach <= MAX_OUTLINE_PIXELS:
            raise UnreadableError("a shape reaches far outside the image")
        rle: Rle = coco.frPyObjects([points.ravel().tolist()], size.height, size.width)[0]
        return rle


@dataclass(frozen=True)
class Raster:
    """A shape that is easiest to make as pixels, (height, width)."""

    paint: Callable[[Size], Bools]

    def rle(self, size: Size) -> Rle:
        return mask_to_rle(self.paint(size))


def to_points(coordinates: ArrayLike) -> Points:
    """From pairs, or from x1, y1, x2, y2 and so on."""
    try:
        points = np.asarray(coordinates, np.float64).reshape(-1, 2)
    except (TypeError, ValueError, OverflowError) as error:
        raise UnreadableError("the coordinates are not pairs of numbers") from error
    if not np.isfinite(points).all():
        raise UnreadableError("a coordinate is not a finite number")
    return points


def rectangle(corners: Points) -> Points:
    """The outline of the upright box around `corners`, given in any order."""
    (left, top), (right, bottom) = corners.min(0), corners.max(0)
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]])


def ellipse(centre: Points, radii: Points) -> Points:
    """An outline that errs by under a pixel up to a radius of 6,000."""
    steps = np.linspace(0, 2 * np.pi, 180, endpoint=False)
    return np.asarray(centre + radii * np.stack([np.cos(steps), np.sin(steps)], axis=1))


def turned(points: Points, pivot: Points, degrees: float) -> Points:
    """Clockwise, as seen on a screen."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.asarray(pivot + (points - pivot) @ np.array([[cos, sin], [-sin, cos]]))


def mask_to_rle(mask: Bools) -> Rle:
    rle: Rle = coco.encode(np.asfortranarray(mask, np.uint8))
    return rle


def union_to_mask(rles: Sequence[Rle]) -> Bools:
    return np.ascontiguousarray(coco.decode(coco.merge(list(rles))), np.bool_)
