"""How thick and how large a class's labels are, which decides its head and its zoom."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from everseg_cascade.heads.pixel import MAX_ZOOM, MIN_ZOOM
from everseg_cascade.networks.tiles import CELL
from everseg_core.arrays import Bools
from everseg_core.masks.crops import Crop
from everseg_core.options import DEFAULT_PATCHES
from everseg_training.training_set import Positive, Target, TrainingSet, pooled

_PHOTOS = 24
_BEST_THICKNESS, _LEAST_THICKNESS = 26, 8
"""In working pixels."""
_MAX_LENGTH = 160
"""In working pixels: a head cannot see the centre of a longer object from its ends."""
_MAX_ELONGATION = 2.2


class _Photo(NamedTuple):
    thickness: float
    pixels: int
    labelled: int
    area: float
    length: float
    number: int
    has_objects: bool
    touching: float


@dataclass(frozen=True)
class Shapes:
    """Medians over a class's photos. Lengths and areas are in their pixels."""

    thickness: float
    """4 x area / perimeter: a disc's diameter, or twice a line's width."""
    in_patches: float
    """The same, in patches at standard detail."""
    labelled: float
    """The pixels of a photo that are not void."""
    area: float
    """Of an object, or of a connected part where the labels do not tell objects apart."""
    length: float
    """The diagonal of its box."""
    count: float
    """Of objects or parts in a photo."""
    has_objects: bool
    touching: float
    """The share of its objects that join another, once gaps of about a patch are closed."""

    @property
    def zoom(self) -> float:
        """Working pixels a photo pixel. A power of the root of two, so that classes share tiles."""
        one_pass = CELL * math.sqrt(DEFAULT_PATCHES / self.labelled)
        # Up to four tiles a photo are spent on the best thickness, and any number on the least.
        zoom = max(
            min(_BEST_THICKNESS / self.thickness, 2 * one_pass), _LEAST_THICKNESS / self.thickness
        )
        return min(max(2 ** (round(2 * math.log2(zoom)) / 2), MIN_ZOOM), MAX_ZOOM)

    @property
    def have_flows(self) -> bool:
        """Whether a head can learn the way to each object's centre."""
        elongation = 2 * math.sqrt(self.area / math.pi) / self.thickness
        is_compact = elongation <= _MAX_ELONGATION and self.length * self.zoom <= _MAX_LENGTH
        return self.has_objects and is_compact


def measure_shapes(training_set: TrainingSet) -> Shapes:
    """Of a set that has masks."""
    photos: list[_Photo] = []
    for positive in training_set.positives:
        if positive.read_target and (target := positive.read_target()).mask.any():
            photos.append(_measured(positive, target))
        if len(photos) == _PHOTOS:
            break
    patches = [one.thickness * math.sqrt(DEFAULT_PATCHES / one.pixels) for one in photos]
    thickness, _, *sizes, has_objects, touching = np.median(photos, 0).tolist()
    labelled, area, length, count = sizes
    in_patches = float(np.median(patches))
    return Shapes(
        thickness, in_patches, labelled, area, length, count, has_objects >= 0.5, touching
    )


def _measured(positive: Positive, target: Target) -> _Photo:
    objects = [crop for one in positive.objects() if (crop := one.crop()).area]
    if objects:
        sizes = np.array([(*one.mask.shape, one.area) for one in objects])
    else:
        sizes = cv2.connectedComponentsWithStats(target.mask.view(np.uint8))[2][1:, 2:]
    area = float(sizes[:, 2].sum())
    # An outline that runs in all directions is 4 / pi times as long in steps across pixels.
    perimeter = math.pi / 4 * sum(map(_steps, objects or [Crop(target.mask)]))
    return _Photo(
        4 * area / perimeter,
        target.mask.size,
        int(np.count_nonzero(target.mask | ~target.void)),
        float(np.median(sizes[:, 2])),
        float(np.median(np.hypot(sizes[:, 0], sizes[:, 1]))),
        len(sizes),
        bool(objects),
        max(1 - _clusters(target.mask) / len(sizes), 0),
    )


def _clusters(mask: Bools) -> int:
    """Its connected parts, on a grid that is twice as fine as the patches."""
    scale = 2 * math.sqrt(DEFAULT_PATCHES / mask.size)
    grid = max(round(mask.shape[0] * scale), 1), max(round(mask.shape[1] * scale), 1)
    return cv2.connectedComponents((pooled(mask, grid).reshape(grid) > 0).view(np.uint8))[0] - 1


def _steps(crop: Crop) -> int:
    mask = crop.padded()
    return int(
        np.count_nonzero(mask[1:] != mask[:-1]) + np.count_nonzero(mask[:, 1:] != mask[:, :-1])
    )
