"""The examples as a pixel head sees them: a bounded number of tiles, at the class's zoom."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from everseg_cascade.engine import Engine
from everseg_cascade.heads.conv import scaled_tokens
from everseg_cascade.heads.spectrum import spectrum
from everseg_cascade.networks.tiles import CELL, CellWindow, Grid, crop_window, grid_of, token_tiles
from everseg_core.arrays import Bools, Bytes, Floats, Halves
from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Photo, Size
from everseg_training.cache import derived_from
from everseg_training.folds import content_key
from everseg_training.learners.pixel.split import Split
from everseg_training.progress import track_map
from everseg_training.training_set import Target, TrainingSet

_TILES = 160
"""The tile budget, which bounds time and memory. Photos share it evenly, with at least one each."""
_LARGE_PIXELS = 25_000_000


@dataclass(frozen=True, eq=False)
class View:
    photo: Path
    pixels: Bytes
    """(height, width, 3), in whole cells."""
    labels: Bytes
    """(height, width, 2), from 0 to 255: the class's share of a pixel, and the share labelled."""
    rejected: Bools
    """(rows, columns): the cells that the user marked as not the class."""
    flows: Floats | None
    """(height / 2, width / 2, 4): depth within the object, the direction to its centre (down,
    right), and the inverse of its radius.
    """
    tokens: Halves | None
    """(rows, columns, channels)"""
    unseen: Bools
    """(rows, columns): the cells that are held out."""
    spectrum: Floats
    """The `spectrum` of the whole photo."""

    def only(self, cells: Bools) -> "View":
        """The view with everything outside these cells marked as void."""
        if cells.all():
            return self
        labels = self.labels * cells.repeat(CELL, 0).repeat(CELL, 1)[..., None]
        return replace(self, labels=labels, rejected=self.rejected & cells)

    def cells(self) -> tuple[Bools, Bools]:
        """Two (rows, columns) masks: the cells with the class, and the labelled cells."""
        return in_cells(self.labels[..., 0] > 63), in_cells(self.labels[..., 1] > 127)


def in_cells(mask: Bools) -> Bools:
    rows = np.asarray(mask.reshape(-1, CELL, mask.shape[1]).any(1))
    return np.asarray(rows.reshape(len(rows), -1, CELL).any(2))


@dataclass(frozen=True, eq=False)
class Viewer:
    training_set: TrainingSet
    split: Split
    engine: Engine
    zoom: float
    with_flows: bool
    with_tokens: bool

    def views(self) -> list[View]:
        photos, title = self.split.photos, f"{self.training_set.name}: tiles"
        is_large = max(map(math.prod, self.split.sizes.values())) > _LARGE_PIXELS
        threads = 1 if is_large else min(self.engine.runtime.concurrency, 4)
        return list(chain(*track_map(self._views_of, photos, title, threads)))

    def _views_of(self, path: Path) -> list[View]:
        with derived_from(path):
            image = Photo.from_path(path).decode()
            size = Size(*image.size)
            positive = next((one for one in self.training_set.positives if one.image == path), None)
            nothing = np.zeros(size[::-1], np.bool_)
            read = positive and positive.read_target
            target = read() if read else Target(nothing, nothing)
            grid, known = grid_of(size, self.zoom), target.mask | ~target.void
            masks = [Image.fromarray(mask.view(np.uint8) * 255) for mask in (target.mask, known)]
            objects = _Objects(positive.objects(), size) if positive and self.with_flows else None
            unseen, octaves = self.split.unseen(path), spectrum(image)

            def view(window: CellWindow) -> View:
                def cells(mask: Bools) -> Bools:
                    return in_cells(mask[np.ix_(*_nearest(window, grid, size))])

                tokens = self._tokens(image, grid, window) if self.with_tokens else None
                return View(
                    path,
                    crop_window(image, grid, window),
                    np.dstack([crop_window(mask, grid, window) for mask in masks]),
                    cells(nothing if target.rejected is None else target.rejected),
                    objects.flows(window, grid) if objects else None,
                    tokens,
                    cells(unseen),
                    octaves,
                )

            return [view(window) for window in self._windows(path, target, known, grid)]

    def _tokens(self, image: Image.Image, grid: Grid, window: CellWindow) -> Halves:
        pixels = crop_window(image, grid, window, self.engine.network.stride)
        features = self.engine.features_of(pixels, self.engine.runtime)
        return np.asarray(scaled_tokens(features).reshape(*features.grid, -1), np.float16)

    def _windows(self, path: Path, target: Target, known: Bools, grid: Grid) -> list[CellWindow]:
        """Tiles of the labelled part: corrections first, and then mostly those with the class."""
        size = Size(*known.shape[::-1])

        def holds(mask: Bools | None, window: CellWindow) -> bool:
            left, top, right, bottom = window.box(grid, size)
            part = np.s_[int(top) : math.ceil(bottom), int(left) : math.ceil(right)]
            return mask is not None and bool(mask[part].any())

        windows = [t.seen for t in token_tiles(_around(known, grid)) if holds(known, t.seen)]
        rng = np.random.default_rng([self.training_set.seed, content_key(path)])
        windows = [windows[index] for index in rng.permutation(len(windows))]
        quota = math.ceil(_TILES / len(self.split.photos))
        corrected = [one for one in windows if holds(target.rejected, one)]
        with_class = [one for one in windows if holds(target.mask, one)][: math.ceil(0.75 * quota)]
        return list(dict.fromkeys([*corrected[:quota], *with_class, *windows]))[
            : quota + bool(corrected)
        ]


def _around(mask: Bools, grid: Grid) -> CellWindow:
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    down, across = (cells / pixels for cells, pixels in zip(grid, mask.shape, strict=True))
    rows, columns = grid
    y, x = min(int(top * down), rows - 2), min(int(left * across), columns - 2)
    bottom, right = math.ceil((top + height) * down), math.ceil((left + width) * across)
    return CellWindow(y, x, min(max(bottom, y + 2), rows), min(max(right, x + 2), columns))


def _nearest(window: CellWindow, grid: Grid, size: Size) -> list[np.ndarray]:
    """The photo's row and column indices nearest to each of a window's working pixels."""
    return [
        ((np.arange(span.start, span.stop) + 0.5) * length / (CELL * cells)).astype(np.intp)
        for span, cells, length in zip(window.slices(CELL), grid, size[::-1], strict=True)
    ]


class _Objects:
    def __init__(self, masks: Sequence[Rle], size: Size) -> None:
        self._size, self._numbers = size, np.zeros(size[::-1], np.int32)
        found = [(0.0, 0.0, 1.0)]
        for crop in (one.crop() for one in masks if one.area()):
            self._numbers[crop.window][crop.mask] = len(found)
            y, x = np.nonzero(crop.mask)
            radius = math.sqrt(len(y) / math.pi)
            found.append((y.mean() + crop.top + 0.5, x.mean() + crop.left + 0.5, radius))
        self._discs = np.array(found, np.float32)

    def flows(self, window: CellWindow, grid: Grid) -> Floats:
        numbers = self._numbers[np.ix_(*_nearest(window, grid, self._size))]
        inner = numbers > 0
        inner[1:] &= (level := numbers[1:] == numbers[:-1])
        inner[:-1] &= level
        inner[:, 1:] &= (level := numbers[:, 1:] == numbers[:, :-1])
        inner[:, :-1] &= level
        y, x = np.nonzero(numbers)
        own = numbers[y, x]
        depth = 1 + cv2.distanceTransform(inner.view(np.uint8), cv2.DIST_L2, 5)[y, x].clip(0, 1e3)
        deepest = np.zeros(len(self._discs), np.float32)
        np.maximum.at(deepest, own, depth)
        down, across = CELL * grid[0] / self._size.height, CELL * grid[1] / self._size.width
        *centre, radius = (self._discs[own] * (down, across, math.sqrt(down * across))).T
        direction = np.subtract(centre, [y + CELL * window.top + 0.5, x + CELL * window.left + 0.5])
        direction /= np.hypot(*direction) + radius / 4 + 1
        maps = np.zeros((*numbers.shape, 4), np.float32)
        maps[y, x] = np.column_stack([depth / deepest[own], *direction, 1 / radius])
        return np.asarray(
            cv2.resize(maps, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), np.float32
        )
