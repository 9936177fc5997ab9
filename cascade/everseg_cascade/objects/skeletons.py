"""A mask's centre line, by the thinning of Guo and Hall (1989), and its length."""

import math

import numpy as np

from everseg_core.arrays import Bools, Bytes
from everseg_core.masks.crops import Crop


def _deletable() -> Bools:
    """(2, 256): whether to delete a pixel, by sub-iteration and neighbour bits, east first."""
    x = (np.arange(256) >> np.arange(8)[:, None] & 1).astype(bool)
    sides, corners, next_sides = x[::2], x[1::2], np.roll(x[::2], -1, 0)
    is_simple = (~sides & (corners | next_sides)).sum(0) == 1
    neighbours = np.minimum((sides | corners).sum(0), (corners | next_sides).sum(0))
    faces = [~((x[1] | x[2] | ~x[7]) & x[0]), ~((x[5] | x[6] | ~x[3]) & x[4])]
    return np.asarray(is_simple & (neighbours >= 2) & (neighbours <= 3) & faces)


_DELETABLE = _deletable()


def skeleton(crop: Crop) -> Bytes:
    """The crop's skeleton, padded by one pixel. It equals scikit-image's `thin`.

    Only pixels beside a change are revisited, so the cost is linear in the area, however thick.
    """
    canvas = crop.padded()
    pixels, row = canvas.ravel(), canvas.shape[1]
    around = np.array([1, 1 - row, -row, -1 - row, -1, row - 1, row, row + 1])
    inner = canvas[:-2, 1:-1] & canvas[2:, 1:-1] & canvas[1:-1, :-2] & canvas[1:-1, 2:]
    edge = canvas.copy()
    edge[1:-1, 1:-1] &= ~inner
    fresh, earlier, half = np.flatnonzero(edge), np.zeros(0, np.intp), 0
    while len(seen := np.unique(np.concatenate([fresh, earlier]))):
        seen = seen[pixels[seen] > 0]
        codes = np.packbits(pixels[seen[:, None] + around], axis=1, bitorder="little")[:, 0]
        gone = seen[_DELETABLE[half, codes]]
        pixels[gone] = 0
        beside = (gone[:, None] + around).ravel()
        fresh, earlier, half = beside[pixels[beside] > 0], fresh, 1 - half
    return canvas


def skeleton_length(crop: Crop) -> float:
    """The length in pixels: 1 for each straight step, and the root of 2 for each diagonal one."""
    line = skeleton(crop) > 0
    a, b, c, d = line[:-1, :-1], line[:-1, 1:], line[1:, :-1], line[1:, 1:]
    straight = np.count_nonzero(a & b) + np.count_nonzero(a & c)
    diagonal = np.count_nonzero((a == d) & (b == c) & (a != b))
    return float(straight + math.sqrt(2) * diagonal)
