"""How a photo is split into tiles for pixel heads.

At a class's zoom the photo is a grid of cells. A cell is `CELL` working pixels along a side, and
one token of the backbone.
"""

import math
from itertools import product
from typing import NamedTuple

import numpy as np
from PIL import Image

from everseg_core.arrays import Bytes
from everseg_core.media.photo import Size

CELL = 16
Grid = tuple[int, int]
"""Rows and columns of cells."""

TILE = 28
"""Cells along a side: about as many patches as the backbone sees of a whole photo."""
SLACK = 6
"""A side up to this many cells longer than `TILE` still makes one tile."""
OVERLAP = 4


class CellWindow(NamedTuple):
    """A rectangle, in cells."""

    top: int
    left: int
    bottom: int
    right: int

    def slices(self, per_cell: int = 1) -> tuple[slice, slice]:
        top, left, bottom, right = (per_cell * edge for edge in self)
        return slice(top, bottom), slice(left, right)

    def within(self, outer: "CellWindow") -> "CellWindow":
        """This window, relative to the top left corner of `outer`."""
        top, left = outer.top, outer.left
        return CellWindow(self.top - top, self.left - left, self.bottom - top, self.right - left)

    def box(self, grid: Grid, size: Size) -> tuple[float, float, float, float]:
        """Left, top, right and bottom, in the pixels of a photo that `grid` spans."""
        left, right = (x * size.width / grid[1] for x in (self.left, self.right))
        top, bottom = (y * size.height / grid[0] for y in (self.top, self.bottom))
        return left, top, right, bottom


class Tile(NamedTuple):
    seen: CellWindow
    kept: CellWindow
    """The tile's share of the output. These cover the photo once; the rest of `seen` is context."""


def grid_of(size: Size, zoom: float) -> Grid:
    """The rows and columns of cells in a photo that is resized by `zoom`."""
    return max(round(size.height * zoom / CELL), 2), max(round(size.width * zoom / CELL), 2)


def count_tiles(grid: Grid) -> int:
    return math.prod(map(_count, grid))


def token_tiles(area: CellWindow) -> list[Tile]:
    """The tiles for the backbone: equal in size, evenly spread, and slightly overlapping."""

    def along(start: int, stop: int) -> list[tuple[int, int, int, int]]:
        count = _count(stop - start)
        side = math.ceil((stop - start + (count - 1) * OVERLAP) / count)
        starts = np.linspace(start, stop - side, count).round().astype(int)
        cuts = [start, *((starts[1:] + starts[:-1] + side) // 2).tolist(), stop]
        return [(at, at + side, cuts[n], cuts[n + 1]) for n, at in enumerate(starts.tolist())]

    return [
        Tile(CellWindow(y[0], x[0], y[1], x[1]), CellWindow(y[2], x[2], y[3], x[3]))
        for y, x in product(along(area.top, area.bottom), along(area.left, area.right))
    ]


def blocks(grid: Grid, side: int, margin: int) -> list[Tile]:
    """Tiles that keep up to `side` by `side` cells, and see a `margin` within the photo."""
    rows, columns = (np.linspace(0, n, math.ceil(n / side) + 1).astype(int).tolist() for n in grid)
    kept = (
        CellWindow(rows[y], columns[x], rows[y + 1], columns[x + 1])
        for y, x in np.ndindex(len(rows) - 1, len(columns) - 1)
    )
    limits = (*grid, *grid)
    margins = (-margin, -margin, margin, margin)
    return [Tile(CellWindow(*np.add(one, margins).clip(0, limits).tolist()), one) for one in kept]


def crop_window(image: Image.Image, grid: Grid, window: CellWindow, per_cell: int = CELL) -> Bytes:
    """A window's pixels, as they would be if the whole image were resized to `grid`."""
    size = per_cell * (window.right - window.left), per_cell * (window.bottom - window.top)
    box = window.box(grid, Size(*image.size))
    return np.asarray(image.resize(size, Image.Resampling.BICUBIC, box), np.uint8)


def _count(cells: int) -> int:
    return 1 if cells <= TILE + SLACK else math.ceil((cells - OVERLAP) / (TILE - OVERLAP))
