"""What an adapter learns from: its photos at the backbone's size, and varied crops of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from everseg_cascade.networks.geometry import Geometry
from everseg_core.arrays import Bytes, Floats, Ints
from everseg_core.media.photo import Photo, naming
from everseg_training.training_set import Target, pooled

CROP_PATCHES = 16
"""A crop's side, in patches. Small crops allow more steps, which matter more than size."""
_ON_CLASS = 0.65
_ON_CORRECTION = 0.15
"""Shares of the crops centred on the class and on corrections. The others lie anywhere."""
_MAX_LOG_ZOOM = 0.5
_MAX_RADIANS = 0.2
_SPACING = 4
"""Pixels between the places that a crop may be centred on."""


@dataclass(frozen=True, eq=False)
class View:
    photo: Path
    pixels: Bytes
    """(height, width, 3), as the shared pass takes it."""
    labels: Bytes
    """(height, width, 2): how much of each pixel the class covers, and how much is not void."""
    places: Ints
    """(count, 2): rows and columns on the class."""
    corrected: Ints
    """(count, 2): rows and columns that the user marked as not the class."""

    @classmethod
    def of(
        cls, path: Path, target: Target | None, geometry: Geometry, patches: int, is_corrected: bool
    ) -> "View":
        """Load a photo and its labels. Without a `target`, it is a negative."""
        with naming(path):
            pixels = geometry.decode(Photo.from_path(path), patches)
        grid = pixels.shape[0], pixels.shape[1]
        covered: Floats = np.zeros(grid, np.float32)
        labelled: Floats = np.ones(grid, np.float32)
        wrong: Floats = labelled * (is_corrected and not (target and target.mask.any()))
        if target is not None:
            covered, labelled = (
                pooled(mask, grid).reshape(grid)
                for mask in (target.mask, target.mask | ~target.void)
            )
            if target.rejected is not None:
                wrong = pooled(target.rejected, grid).reshape(grid)
        labels = np.rint(255 * np.dstack([covered, labelled])).astype(np.uint8)
        return cls(path, pixels, labels, _places(covered), _places(wrong))


def _places(shares: Floats) -> Ints:
    """(count, 2): places above half the highest share, on a coarse grid to save memory."""
    rows, columns = (side // _SPACING for side in shares.shape)
    small = cv2.resize(shares, (columns, rows), interpolation=cv2.INTER_AREA)
    return np.argwhere(small > small.max() / 2) * _SPACING


def crops(
    views: Sequence[View], count: int, stride: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """(count, side, side, 3) pixels from 0 to 255, and (count, side, side, 2) labels up to 1."""
    pixels, labels = zip(
        *(_crop(views, CROP_PATCHES * stride, rng) for _ in range(count)), strict=True
    )
    return np.stack(pixels, dtype=np.float32), np.stack(labels, dtype=np.float32)


def _crop(views: Sequence[View], side: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    zoom = math.exp(rng.uniform(-_MAX_LOG_ZOOM, _MAX_LOG_ZOOM))
    view, centre = _centre(views, side * zoom, rng)
    angle, mirror = rng.uniform(-_MAX_RADIANS, _MAX_RADIANS), rng.choice([-1, 1])
    cos, sin = zoom * math.cos(angle), zoom * math.sin(angle)
    turn = np.array([[mirror * cos, -sin], [mirror * sin, cos]])
    matrix = np.column_stack([turn, centre[::-1] - turn.sum(1) * side / 2])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    colour, labels = (
        np.asarray(cv2.warpAffine(part, matrix, (side, side), flags=flags) / 255, np.float32)
        for part in (view.pixels, view.labels)
    )
    return 255 * _recoloured(colour, rng), labels


def _centre(views: Sequence[View], span: float, rng: np.random.Generator) -> tuple[View, Floats]:
    """Pick a view, and a row and column at which a crop of this span lies mostly inside it."""
    draw, aimed = rng.random(), []
    if draw < _ON_CLASS + _ON_CORRECTION:
        marks = ((view, view.places if draw < _ON_CLASS else view.corrected) for view in views)
        aimed = [(view, places) for view, places in marks if len(places)]
    if aimed:
        view, places = aimed[rng.integers(len(aimed))]
        centre = rng.choice(places) + rng.uniform(-0.4, 0.4, 2) * span
    else:
        view = views[int(rng.integers(len(views)))]
        centre = rng.random(2) * view.pixels.shape[:2]
    size = np.array(view.pixels.shape[:2])
    margin = np.minimum(0.35 * span, size / 2)
    return view, centre.clip(margin, size - margin)


def _recoloured(colour: Floats, rng: np.random.Generator) -> Floats:
    """Jitter saturation, brightness, tint and gamma, on values from 0 to 1."""
    grey = colour.mean(2, keepdims=True)
    colour = grey + (colour - grey) * math.exp(rng.normal(0, 0.2))
    colour *= np.exp(rng.normal(0, 0.2) + rng.normal(0, 0.04, 3)).astype(np.float32)
    return np.asarray(colour.clip(0, 1) ** math.exp(rng.normal(0, 0.15)), np.float32)
