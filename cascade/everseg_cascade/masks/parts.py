"""A mask's connected parts on the refiner's grid, and the prompts that describe them."""

from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from everseg_cascade.masks.upsample import on_grid, upsample_alone
from everseg_cascade.networks.refiner import MASK_GRID, RelativePoint
from everseg_cascade.networks.windows import Window
from everseg_core.arrays import Bools, Field, Floats
from everseg_core.masks.crops import Crop
from everseg_core.media.photo import Size

MAX_PARTS = 6
"""The most parts prompted for one class in one photo, largest first. It bounds the cost."""
_MIN_PART_CELLS = 6


def on_mask_grid(field: Field) -> Floats:
    return on_grid(field, MASK_GRID)


def parts_of(
    mask: Bools, most: int | None = MAX_PARTS, least: float = _MIN_PART_CELLS
) -> list[Bools]:
    """Up to `most` connected parts of at least `least` cells each, largest first."""
    labels = cv2.connectedComponents(mask.view(np.uint8), connectivity=4)[1]
    areas = np.bincount(labels[mask])[1:]
    largest = np.argsort(-areas, kind="stable")[:most]
    return [labels == index + 1 for index in largest if areas[index] >= least]


def box_of(mask: Bools) -> tuple[RelativePoint, RelativePoint]:
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    rows, columns = mask.shape
    return (left / columns, top / rows), ((left + width) / columns, (top + height) / rows)


def points_in(mask: Bools, most: int, spacing: float) -> list[RelativePoint]:
    """Up to `most` points deep inside the mask, at least `spacing` cells apart."""
    depth = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    (height, width), (rows, columns) = mask.shape, np.nonzero(mask)
    if not len(rows):
        return []
    weights, gaps = np.sqrt(depth[rows, columns]).astype(float), np.full(len(rows), 2.0 * height)
    distances, places = _distances(height, width, spacing), rows * 2 * width + columns
    points: list[RelativePoint] = []
    while len(points) < most and gaps[best := (gaps * weights).argmax()]:
        points.append((float(columns[best] + 0.5) / width, float(rows[best] + 0.5) / height))
        np.minimum(
            gaps, distances[height * 2 * width + width - places[best] :].take(places), out=gaps
        )
    return points


@cache
def _distances(height: int, width: int, least: float) -> NDArray[np.float64]:
    """Distances from the centre of a (2 * height, 2 * width) grid, flat; 0 if under `least`."""
    distances = np.hypot(*np.mgrid[-height:height, -width:width]).ravel()
    return np.where(distances >= least, distances, 0)


def grown(mask: Bools, cells: int) -> Bools:
    square = np.ones((2 * cells + 1,) * 2, np.uint8)
    return np.asarray(cv2.dilate(mask.view(np.uint8), square)).view(np.bool_)


def overlap(masks: Bools, other: Bools) -> Floats:
    """The IoU of each of (count, *grid) with one mask."""
    # One at a time, since counting along an axis is several times slower.
    both, either = ([*map(np.count_nonzero, m)] for m in (masks & other, masks | other))
    return np.asarray(np.divide(both, np.maximum(either, 1)), np.float32)


def only(logits: Floats, region: Bools) -> Floats:
    """The logits, made negative outside `region`."""
    return np.where(region, logits, -np.abs(logits))


def in_pixels(logits: Floats, window: Window) -> Crop:
    """The mask of logits that span the window, in the photo's own pixels."""
    return upsample_alone(logits, window.size).crop().moved(window.left, window.top)


def is_cropped(mask: Bools, window: Window, size: Size) -> bool:
    """Whether a window's mask touches a side of the window that is not an edge of the photo."""
    sides = (mask[:, 0], mask[0], mask[:, -1], mask[-1])
    inner = np.not_equal(window.box, (0, 0, *size))
    return any(side.any() for side, is_inner in zip(sides, inner, strict=True) if is_inner)
