"""Training samples: a class's photos, and flips and crops of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageOps

from everseg_cascade.engine import Engine
from everseg_cascade.networks.backbone import BackboneOutput
from everseg_core.arrays import Bools, Floats
from everseg_core.media.photo import Photo, Size
from everseg_core.parallel import map_ahead
from everseg_training.cache import derived_from
from everseg_training.features import encode_as_served, encode_file, encode_image
from everseg_training.folds import FOLDS, Folds, content_key
from everseg_training.progress import track
from everseg_training.training_set import Target, TrainingSet, pooled

_MEMORY = 400 * 2**20
"""Bytes for the positives' features. The negatives get half as much on top."""
_MIN_NEGATIVES = 48
_MAX_UNMASKED = 100
_EMPTY_CROPS = 8
_FLIPS = 30
_ZOOMS = 16
_ZOOM = 0.45
_CLOSE_UPS = 16
_MARGIN = 0.3
_CELLS = 40
_CROP_DETAIL = 3
"""A crop gets this many times fewer patches than a photo, and costs that much less."""

CropBox = tuple[float, float, float, float]
"""Left, top, right and bottom, as shares of the photo's sides."""


@dataclass(frozen=True, eq=False)
class TrainingSample:
    """One picture through the backbone, with its labels."""

    image: Path
    fold: int
    """Shared by all the samples of one photo, so that they are held out together."""
    raw: BackboneOutput
    share: Floats
    """(patches,): how much of each patch's labelled pixels the class covers."""
    labelled: Floats
    """(patches,): how much of each patch is not void."""
    pixels: int = 0

    rejected: Bools | None = None
    """(patches,): marked as not the class."""


class Augmenter:
    """Makes one class's samples. Time and memory are bounded, however many photos it has."""

    def __init__(self, training_set: TrainingSet, engine: Engine) -> None:
        self._training_set, self._engine = training_set, engine
        size = 2 * training_set.patches * (engine.network.width + engine.network.middle_width)
        self._room = max(_MEMORY // size, 2 * FOLDS)
        self._targets = training_set.masked
        self._photos = training_set.take(self._targets, self._room)
        self._examples = [path for path in self._photos if self._targets[path]().mask.any()]
        self.folds = Folds(self._examples)

    def positives(self) -> list[TrainingSample]:
        return list(self.photos(self._photos))

    def negatives(self) -> list[TrainingSample]:
        wanted = min(max(2 * len(self._examples), _MIN_NEGATIVES), self._room // 2)
        return list(self.photos(self._training_set.take(self._training_set.negatives, wanted)))

    def unmasked(self) -> list[TrainingSample]:
        """The "yes" answers, with empty masks until they are pseudo-labelled."""
        return list(
            self.photos(self._training_set.take(self._training_set.unmasked, _MAX_UNMASKED))
        )

    def photos(self, paths: Sequence[Path]) -> Iterator[TrainingSample]:
        """Whole photos of the set, one at a time."""
        samples = map_ahead(self._photo, paths, self._engine.runtime.concurrency)
        yield from track(samples, f"{self._training_set.name}: photos", len(paths))

    def as_served(self, sample: TrainingSample) -> TrainingSample:
        """The sample with features from the graph that serves requests."""
        _, features = encode_as_served(self._engine, sample.image, self._training_set.patches)
        return replace(sample, raw=features.raw)

    def empty_crops(self) -> list[TrainingSample]:
        """Parts of the photos that miss the class: negatives from its own domain."""
        return self._take(self._empty_crop, range(_EMPTY_CROPS), "backgrounds")

    def variations(self) -> list[TrainingSample]:
        """Mirror images, and small parts of the photos that hold some of the class."""
        flips = self._take(self._flip, range(min(len(self._examples), _FLIPS)), "flips")
        zooms = range(min(4 * len(self._examples), _ZOOMS))
        return flips + self._take(self._zoom, zooms, "parts")

    def close_ups(self) -> list[TrainingSample]:
        """Crops that the class fills, so that it is recognised with little context."""
        turns = range(min(2 * len(self._examples), _CLOSE_UPS))
        return self._take(self._close_up, turns, "close-ups")

    def _take(
        self, make: Callable[[int], TrainingSample | None], turns: range, what: str
    ) -> list[TrainingSample]:
        samples = map_ahead(make, turns, self._engine.runtime.concurrency)
        return [
            sample
            for sample in track(samples, f"{self._training_set.name}: {what}", len(turns))
            if sample is not None
        ]

    def _photo(self, path: Path) -> TrainingSample:
        _, features = encode_file(self._engine, path, self._training_set.patches)
        fold = self.folds.of(path)
        if path not in self._targets:
            nothing = np.zeros(features.grid[0] * features.grid[1], np.float32)
            return TrainingSample(path, fold, features.raw, nothing, nothing + 1)
        target = self._targets[path]()
        share, labelled = target.on_grid(features.grid)
        marked = None if target.rejected is None else pooled(target.rejected, features.grid)
        # Even the smallest rejected region keeps a patch.
        rejected = None if marked is None else (marked > marked.max() / 3) & (share < 0.25)
        pixels = int(target.mask.sum())
        return TrainingSample(path, fold, features.raw, share, labelled, pixels, rejected)

    def _flip(self, turn: int) -> TrainingSample:
        return self._crop(turn, self._target(turn), (0, 0, 1, 1), self._training_set.patches)

    def _zoom(self, turn: int) -> TrainingSample:
        target, rng = self._target(turn), self._rng(turn)
        rows, columns = np.nonzero(_coarse(target.mask))
        cell = rng.integers(len(rows))
        spot = (np.array([columns[cell], rows[cell]]) + 0.5) / _CELLS
        left, top = np.clip(spot - _ZOOM * rng.uniform(0.2, 0.8, 2), 0, 1 - _ZOOM).tolist()
        box = (left, top, left + _ZOOM, top + _ZOOM)
        return self._crop(turn, target, box, self._training_set.patches // _CROP_DETAIL)

    def _close_up(self, turn: int) -> TrainingSample:
        target, rng = self._target(turn), self._rng(turn)
        cells = np.argwhere(_coarse(target.mask))[:, ::-1]
        low, high = cells.min(0) / _CELLS, (cells.max(0) + 1) / _CELLS
        # No side under half the other, so that a thin class gives no sliver.
        sides = np.maximum(high - low, (high - low).max() / 2)
        reach = sides * (0.5 + rng.uniform(0, _MARGIN, (2, 2)))
        corners = np.clip((low + high) / 2 + reach * [[-1], [1]], 0, 1)
        left, top, right, bottom = corners.ravel().tolist()
        return self._crop(turn, target, (left, top, right, bottom), self._training_set.patches)

    def _empty_crop(self, turn: int) -> TrainingSample | None:
        target = self._target(turn)
        box = empty_box(target.mask, self._rng(turn))
        return box and self._crop(turn, target, box, self._training_set.patches // _CROP_DETAIL)

    def _crop(self, turn: int, target: Target, box: CropBox, patches: int) -> TrainingSample:
        """The mirror image of a part of a photo."""
        path = self._examples[turn % len(self._examples)]
        photo = Photo.from_path(path)
        width, height = self._engine.network.geometry.input_size(photo.size, patches)
        scale = 1 / min(box[2] - box[0], box[3] - box[1])
        with derived_from(path):
            image = photo.decode(at_least=Size(int(width * scale), int(height * scale)))
            image = ImageOps.mirror(image.crop(pixel_box(box, Size(*image.size))))
            features = encode_image(self._engine, image, patches)
        left, top, right, bottom = pixel_box(box, Size(*target.mask.shape[::-1]))
        mask, void = (m[top:bottom, left:right][:, ::-1] for m in (target.mask, target.void))
        return TrainingSample(
            path, self.folds.of(path), features.raw, *Target(mask, void).on_grid(features.grid)
        )

    def _target(self, turn: int) -> Target:
        return self._targets[self._examples[turn % len(self._examples)]]()

    def _rng(self, turn: int) -> np.random.Generator:
        """A generator seeded by the photo's content, so every version gets the same crops."""
        lap, index = divmod(turn, len(self._examples))
        return np.random.default_rng([content_key(self._examples[index]), lap])


def empty_box(mask: Bools, rng: np.random.Generator) -> CropBox | None:
    """One of the largest boxes that miss the mask, from 60% of the photo's sides down to 30%."""
    taken = _coarse(mask)
    for side in (_CELLS * tenths // 10 for tenths in (6, 5, 4, 3)):
        free = np.argwhere(~sliding_window_view(taken, (side, side)).any((2, 3)))
        if len(free):
            top, left = rng.choice(free).tolist()
            return left / _CELLS, top / _CELLS, (left + side) / _CELLS, (top + side) / _CELLS
    return None


def pixel_box(box: CropBox, size: Size) -> tuple[int, int, int, int]:
    """The box in pixels. It is never empty, however small the photo."""
    left, top, right, bottom = (int(s * side) for s, side in zip(box, size * 2, strict=True))
    return left, top, max(right, left + 1), max(bottom, top + 1)


def _coarse(mask: Bools) -> Bools:
    """(_CELLS, _CELLS): the cells that the mask touches."""
    image = Image.fromarray(mask.astype(np.float32))
    return np.asarray(image.resize((_CELLS, _CELLS), Image.Resampling.BOX)) > 0
