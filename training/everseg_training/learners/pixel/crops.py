"""Batches of small crops: where they are taken, and how they are varied."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch

from everseg_cascade.networks.tiles import CELL
from everseg_cascade.ops import Array
from everseg_core.arrays import Bools, Floats, Points
from everseg_training.learners.pixel.views import View

BATCH = 8
_CROP = 8
"""Cells along a side."""
_ON_CLASS = 0.5
_ON_MISTAKE = 0.2
"""Shares of the crops centred on the class and on false alarms. The others lie anywhere."""
_WARPED = 0.5
"""The share of crops that are turned by any angle, scaled, and moved off the grid of cells."""
_STITCHED = 0.3
"""The share of crops that join two photos, so that a mosaic's seam is not taken for an edge."""
_SCALE_SPREAD = 0.2
_GAIN_SPREAD = 0.3
_TOKEN_DROPOUT = 0.2


class Batch(NamedTuple):
    """Each array is (BATCH, height, width, channels), with the channels of a `View`."""

    pixels: Array
    labels: Array
    flows: Array
    contrast: Array
    shift: Array
    """Added to the normalised pixels, after they are multiplied by `contrast`."""
    tokens: Array | None = None
    """Tokens for the first few crops only."""


class _Places:
    """Cells to centre crops on. A photo's chance grows with the square root of its cell count."""

    def __init__(self, cells: Mapping[View, Bools]) -> None:
        counts: Counter[object] = Counter()
        for view, mask in cells.items():
            counts[view.photo] += int(mask.sum())
        self._cells = [(view, np.argwhere(mask)) for view, mask in cells.items() if mask.any()]
        weights = np.array([len(at) / math.sqrt(counts[view.photo]) for view, at in self._cells])
        self._chances = weights / weights.sum()

    def __bool__(self) -> bool:
        return bool(self._cells)

    def draw(self, rng: np.random.Generator) -> tuple[View, Points]:
        view, cells = self._cells[rng.choice(len(self._cells), p=self._chances)]
        return view, cells[rng.integers(len(cells))]


class Cropper:
    def __init__(self, views: Sequence[View], mistakes: Mapping[View, Bools]) -> None:
        """`mistakes` are cells that the head wrongly claims."""
        cells = {view: view.cells() for view in views}
        self._on_class = _Places({view: cells[view][0] for view in views})
        self._labelled = _Places({view: cells[view][1] for view in views})
        self._mistakes = _Places({v: v.rejected | mistakes.get(v, False) for v in views})

    def batch(self, rng: np.random.Generator, with_tokens: int) -> Batch:
        """A batch whose first `with_tokens` crops have tokens, which are rotated and not
        recomputed.
        """
        crops = []
        for index, chance in enumerate(rng.random(BATCH)):
            wanted = self._on_class if chance < _ON_CLASS else self._mistakes
            places = wanted if wanted and chance < _ON_CLASS + _ON_MISTAKE else self._labelled
            crops.append(crop := _crop(*places.draw(rng), index < with_tokens, rng))
            if rng.random() < _STITCHED:
                _stitch(crop, _crop(*self._labelled.draw(rng), index < with_tokens, rng), rng)
        pixels, labels, flows = ([crop[part] for crop in crops] for part in range(3))
        tokens = [crop[3] for crop in crops[:with_tokens]]
        contrast = rng.lognormal(0, 0.25, (BATCH, 1, 1, 1))
        shift = rng.normal(0, 0.08, (BATCH, 4, 1, 1)) + rng.normal(0, 0.3, (BATCH, 1, 1, 1))
        varied = (one.transpose(0, 2, 3, 1).astype(np.float32) for one in (contrast, shift))
        stacked = (np.stack(one) for one in (pixels, labels, flows))
        return Batch._make([*stacked, *varied, np.stack(tokens) if tokens else None])


def _crop(view: View, cell: Points, with_tokens: bool, rng: np.random.Generator) -> list[Floats]:
    """A crop's pixels, labels, flows and optionally tokens, each (side, side, channels)."""
    turn, middle = _pose(view, cell, rng)
    gain = np.float32(rng.lognormal(0, _GAIN_SPREAD))
    return [
        np.minimum(gain * _warped(view.pixels, CELL, turn, middle, cv2.BORDER_REFLECT), 255),
        _warped(view.labels, CELL, turn, middle) / np.float32(255),
        _flows(view, turn, middle),
        *([_tokens(view, turn, middle, rng)] if with_tokens else []),
    ]


def _stitch(crop: Sequence[Floats], other: Sequence[Floats], rng: np.random.Generator) -> None:
    """Replace a strip of `crop`, up to half of it, with the same strip of `other`."""
    share, turns = rng.integers(4, 33) / 64, int(rng.integers(4))
    for ours, theirs in zip(crop, other, strict=True):
        rows = round(share * len(ours))
        np.rot90(ours, turns)[:rows] = np.rot90(theirs, turns)[:rows]


def _pose(view: View, cell: Points, rng: np.random.Generator) -> tuple[Points, Points]:
    """A random crop around a cell: its matrix to the view's axes, and its centre as x and y."""
    room = np.maximum(np.array(view.unseen.shape) - _CROP, 0)
    middle = (cell - rng.integers(_CROP, size=2)).clip(0, room)[::-1] + _CROP / 2
    turn = np.diag(rng.choice([-1.0, 1.0], 2))[rng.permutation(2)]
    if rng.random() < _WARPED:
        angle, scale = rng.uniform(0, math.pi / 2), rng.lognormal(0, _SCALE_SPREAD)
        cos, sin = scale * math.cos(angle), scale * math.sin(angle)
        return np.array([[cos, -sin], [sin, cos]]) @ turn, middle + rng.uniform(-0.5, 0.5, 2)
    return turn, middle


def _warped(
    maps: np.ndarray, per_cell: int, turn: Points, middle: Points, border: int = cv2.BORDER_CONSTANT
) -> np.ndarray:
    side = _CROP * per_cell
    offset = per_cell * middle - 0.5 - turn @ np.full(2, (side - 1) / 2)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(maps, np.column_stack([turn, offset]), (side, side), None, flags, border)


def _flows(view: View, turn: Points, middle: Points) -> Floats:
    if view.flows is None:
        return np.zeros((_CROP * CELL // 2, _CROP * CELL // 2, 4), np.float32)
    maps = _warped(view.flows, CELL // 2, turn, middle)
    rotation = turn / math.sqrt(abs(np.linalg.det(turn)))
    maps[..., 2:0:-1] = maps[..., 2:0:-1] @ rotation.astype(np.float32)
    return maps


def _tokens(view: View, turn: Points, middle: Points, rng: np.random.Generator) -> Floats:
    """Each cell of the crop takes the token under its middle."""
    assert view.tokens is not None
    cells = np.dstack(np.meshgrid(range(_CROP), range(_CROP))) - (_CROP - 1) / 2
    last = np.array(view.tokens.shape[1::-1]) - 1
    x, y = np.moveaxis(np.floor(cells @ turn.T + middle).astype(int).clip(0, last), 2, 0)
    kept = (rng.random(view.tokens.shape[2]) > _TOKEN_DROPOUT) / np.float32(1 - _TOKEN_DROPOUT)
    return np.asarray(torch.from_numpy(view.tokens[y, x]).float().numpy() * kept, np.float32)
