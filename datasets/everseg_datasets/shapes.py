"""Shapes as annotation tools store them. Each becomes a COCO RLE, so unions need no bitmap."""

import base64
import binascii
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw
from pycocotools import mask as coco

from everseg_core.arrays import Bools, Points
from everseg_core.errors import UnreadableError
from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Size

Runs = dict[str, Any]
"""An RLE as pycocotools takes it."""

# As LabelMe's own converters draw them.
LINE_WIDTH = 10
POINT_RADIUS = 5

_FARTHEST = 1e9
_PIXELS_A_STEP = 1000
_MERGED_AT_ONCE = 32


class Shape(Protocol):
    def rle(self, size: Size) -> Runs: ...

    def steps(self, size: Size) -> float:
        """The cost of `rle`, in pixels of outline."""


@dataclass(frozen=True, slots=True)
class Polygon:
    points: Points
    relative: bool = False
    """Whether the points are fractions of the image's size, and not pixels."""

    def in_pixels(self, size: Size) -> Points:
        return np.asarray(self.points * size) if self.relative else self.points

    def rle(self, size: Size) -> Runs:
        points = self.in_pixels(size)
        if len(points) < 3:
            return patch_to_rle(np.zeros((0, 0), np.bool_), 0, 0, size)
        rle: Runs = coco.frPyObjects([points.ravel().tolist()], size.height, size.width)[0]
        return rle

    def steps(self, size: Size) -> float:
        return _length(self.in_pixels(size))


@dataclass(frozen=True, slots=True)
class Line:
    points: Points

    def rle(self, size: Size) -> Runs:
        corner, extent = self._window(size)
        canvas = Image.new("L", (int(extent[0]), int(extent[1])))
        ImageDraw.Draw(canvas).line((self.points - corner).ravel().tolist(), 1, LINE_WIDTH)
        return patch_to_rle(np.asarray(canvas) > 0, int(corner[0]), int(corner[1]), size)

    def steps(self, size: Size) -> float:
        return _length(self.points) + float(self._window(size)[1].prod()) / _PIXELS_A_STEP

    def _window(self, size: Size) -> tuple[Points, Points]:
        corner = np.clip(np.floor(self.points.min(0)) - LINE_WIDTH, 0, size)
        return corner, np.clip(np.ceil(self.points.max(0)) + LINE_WIDTH, 0, size) - corner


@dataclass(frozen=True, slots=True)
class Raster:
    """A shape that is stored as pixels, (height, width), of the whole image or of a part."""

    paint: Callable[[Size], Bools]
    """Takes the image's size and returns the pixels."""
    corner: tuple[int, int] = (0, 0)
    area: int | None = None
    """The number of pixels that `paint` returns, if it is less than the whole image."""

    def rle(self, size: Size) -> Runs:
        return patch_to_rle(self.paint(size), *self.corner, size)

    def steps(self, size: Size) -> float:
        return (size.width * size.height if self.area is None else self.area) / _PIXELS_A_STEP


def to_points(coordinates: ArrayLike) -> Points:
    """Parse coordinates given as pairs, or as x1, y1, x2, y2 and so on."""
    try:
        points = np.asarray(coordinates, np.float64).reshape(-1, 2)
    except (TypeError, ValueError, OverflowError) as error:
        raise UnreadableError("the coordinates are not pairs of numbers") from error
    farthest = np.abs(points).max(initial=0)
    if not np.isfinite(farthest):
        raise UnreadableError("a coordinate is not a finite number")
    if farthest > _FARTHEST:
        raise UnreadableError("it reaches far outside the image")
    return points


def rectangle(corners: Points) -> Points:
    """The outline of the upright box around `corners`, given in any order."""
    (left, top), (right, bottom) = corners.min(0), corners.max(0)
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]])


def ellipse(centre: Points, radii: Points) -> Points:
    """An ellipse's outline, accurate to a pixel up to a radius of 6,000."""
    steps = np.linspace(0, 2 * np.pi, 180, endpoint=False)
    return np.asarray(centre + radii * np.stack([np.cos(steps), np.sin(steps)], axis=1))


def dots(points: Points) -> list[Shape]:
    return [Polygon(ellipse(point, np.full(2, POINT_RADIUS))) for point in points]


def turned(points: Points, pivot: Points, degrees: float) -> Points:
    """Rotate points clockwise, as seen on a screen."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.asarray(pivot + (points - pivot) @ np.array([[cos, sin], [-sin, cos]]))


def from_base64(text: str) -> bytes:
    try:
        return base64.b64decode(text.rpartition("base64,")[2])
    except (binascii.Error, ValueError) as error:
        raise UnreadableError("an embedded image is not valid base64") from error


def mask_to_rle(mask: Bools) -> Runs:
    rle: Runs = coco.encode(np.asfortranarray(mask, np.uint8))
    return rle


def patch_to_rle(patch: Bools, left: int, top: int, size: Size) -> Runs:
    """Encode `patch` placed on an empty image, which it may overhang."""
    if (left, top, *patch.shape[::-1]) == (0, 0, *size):
        return mask_to_rle(patch)
    inside = patch[
        max(-top, 0) : max(size.height - top, 0), max(-left, 0) : max(size.width - left, 0)
    ]
    columns, rows = np.nonzero(np.diff(inside.T, axis=1, prepend=False, append=False))
    edges = (columns + max(left, 0)) * size.height + rows + max(top, 0)
    return Rle.from_edges([edges], size).model_dump()


def union(rles: Sequence[Runs]) -> Runs:
    # pycocotools merges one mask at a time, which is quadratic, so merge in a tree.
    while len(rles) > 1:
        starts = range(0, len(rles), _MERGED_AT_ONCE)
        rles = [coco.merge(list(rles[start : start + _MERGED_AT_ONCE])) for start in starts]
    return rles[0]


def intersection(first: Runs, second: Runs) -> Runs:
    rle: Runs = coco.merge([first, second], intersect=True)
    return rle


def area(rle: Runs) -> int:
    return int(coco.area(rle))


def union_to_mask(rles: Sequence[Runs]) -> Bools:
    return np.ascontiguousarray(coco.decode(union(rles)), np.bool_)


def _length(points: Points) -> float:
    """An outline's length, by which pycocotools allocates. A distant start adds a little."""
    return float(np.abs(points[:1]).sum() / 100 + np.abs(points[1:] - points[:-1]).sum())
