"""How a photo is cut up for pixel heads.

At a class's zoom the photo is a grid of cells. A cell is `CELL` working pixels along a side, and
one token of the backbone.
"""

import math
from itertools import product
from typing import NamedTuple

import numpy as np
from PIL import Image

from everseg_cascade.graphs import DOUBLE, INT64, Value
from everseg_core.arrays import Bytes
from everseg_core.media.photo import Size

CELL = 16
Grid = tuple[int, int]
"""Rows and columns of cells."""

_TILE = 28
"""Cells along a side: about as many patches as the backbone sees of a whole photo."""
_SLACK = 6
"""A side this much longer still makes one tile."""
_OVERLAP = 4


class Window(NamedTuple):
    """In cells."""

    top: int
    left: int
    bottom: int
    right: int

    def slices(self, per_cell: int = 1) -> tuple[slice, slice]:
        top, left, bottom, right = (per_cell * edge for edge in self)
        return slice(top, bottom), slice(left, right)

    def within(self, outer: "Window") -> "Window":
        """Counted from the corner of `outer`."""
        top, left = outer.top, outer.left
        return Window(self.top - top, self.left - left, self.bottom - top, self.right - left)

    def box(self, grid: Grid, size: Size) -> tuple[float, float, float, float]:
        """Left, top, right and bottom, in the pixels of a photo that `grid` spans."""
        left, right = (x * size.width / grid[1] for x in (self.left, self.right))
        top, bottom = (y * size.height / grid[0] for y in (self.top, self.bottom))
        return left, top, right, bottom


class Tile(NamedTuple):
    seen: Window
    kept: Window
    """The kept parts of a photo's tiles cover it once. The rest of each is context."""


def grid_of(size: Size, zoom: float) -> Grid:
    """`zoom` is in working pixels a pixel of the photo."""
    return max(round(size.height * zoom / CELL), 2), max(round(size.width * zoom / CELL), 2)


def grid_graph(image: Value, zoom: float) -> tuple[Value, Value]:
    """`grid_of`, for (1, height, width, 3)."""
    sides = (image.length(axis).astype(DOUBLE) * np.float64(zoom / CELL) for axis in (1, 2))
    rows, columns = (side.rounded().op("Max", 2) for side in sides)
    return rows, columns


def count_tiles(grid: Grid) -> int:
    return math.prod(map(_count, grid))


def token_tiles(area: Window) -> list[Tile]:
    """The backbone's: of one size, evenly spread, and overlapping a little."""

    def along(start: int, stop: int) -> list[tuple[int, int, int, int]]:
        count = _count(stop - start)
        side = math.ceil((stop - start + (count - 1) * _OVERLAP) / count)
        starts = np.linspace(start, stop - side, count).round().astype(int)
        cuts = [start, *((starts[1:] + starts[:-1] + side) // 2).tolist(), stop]
        return [(at, at + side, cuts[n], cuts[n + 1]) for n, at in enumerate(starts.tolist())]

    return [
        Tile(Window(y[0], x[0], y[1], x[1]), Window(y[2], x[2], y[3], x[3]))
        for y, x in product(along(area.top, area.bottom), along(area.left, area.right))
    ]


class Spread(NamedTuple):
    """`token_tiles` along one axis, in a graph."""

    tiles: Value
    side: Value
    starts: Value
    kept: Value
    """For each cell, where it is among those of all the tiles, laid end to end."""

    @classmethod
    def over(cls, cells: Value) -> "Spread":
        step = _TILE - _OVERLAP
        count = (cells > _TILE + _SLACK).where((cells - _OVERLAP + step - 1) // step, 1)
        side = (cells + (count - 1) * (_OVERLAP + 1)) // count
        gap = (cells - side).astype(DOUBLE) / (count - 1).op("Max", 1).astype(DOUBLE)
        starts = (count.arange().astype(DOUBLE) * gap).rounded()
        earlier = (count - 1).arange()
        cuts, every = (starts.take(earlier + 1) + starts.take(earlier) + side) // 2, cells.arange()
        tile = (every.reshape(-1, 1) > cuts.op("Concat", [cells], axis=0) - 1).astype(INT64).sum(1)
        return cls(count, side, starts, tile * side + every - starts.take(tile))


def blocks(grid: Grid, side: int, margin: int) -> list[Tile]:
    """Of at most `side` cells each way, and seen with a `margin` wherever the photo goes on."""
    rows, columns = (np.linspace(0, n, math.ceil(n / side) + 1).astype(int).tolist() for n in grid)
    kept = (
        Window(rows[y], columns[x], rows[y + 1], columns[x + 1])
        for y, x in np.ndindex(len(rows) - 1, len(columns) - 1)
    )
    limits = (*grid, *grid)
    margins = (-margin, -margin, margin, margin)
    return [Tile(Window(*np.add(one, margins).clip(0, limits).tolist()), one) for one in kept]


def crop_window(image: Image.Image, grid: Grid, window: Window, per_cell: int = CELL) -> Bytes:
    """A window's pixels, as they would be if the whole image were resized to `grid`."""
    size = per_cell * (window.right - window.left), per_cell * (window.bottom - window.top)
    box = window.box(grid, Size(*image.size))
    return np.asarray(image.resize(size, Image.Resampling.BICUBIC, box), np.uint8)


def _count(cells: int) -> int:
    return 1 if cells <= _TILE + _SLACK else math.ceil((cells - _OVERLAP) / (_TILE - _OVERLAP))
