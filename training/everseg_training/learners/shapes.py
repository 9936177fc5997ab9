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
# In working pixels.
_BEST_THICKNESS = 26
_MIN_THICKNESS = 8
_MAX_LENGTH = 160
"""The longest object with flows, in working pixels. A longer one's ends cannot see its centre."""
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
    """The thickness in patches, at standard detail."""
    labelled: float
    """The pixels of a photo that are not void."""
    area: float
    """The area of an object, or of a connected part if there are no instance labels."""
    length: float
    """The diagonal of an object's box."""
    count: float
    """The number of objects or parts in a photo."""
    has_objects: bool
    touching: float
    """The share of its objects that join another, once gaps of about a patch are closed."""

    @property
    def zoom(self) -> float:
        """The factor from photo to working pixels: a power of √2, so that classes share tiles."""
        one_pass = CELL * math.sqrt(DEFAULT_PATCHES / self.labelled)
        # Spend up to four tiles a photo on the best thickness, and any number on the minimum.
        zoom = max(
            min(_BEST_THICKNESS / self.thickness, 2 * one_pass), _MIN_THICKNESS / self.thickness
        )
        return min(max(2 ** (round(2 * math.log2(zoom)) / 2), MIN_ZOOM), MAX_ZOOM)

    @property
    def have_flows(self) -> bool:
        """Whether objects are compact and small enough for a head to learn their flows."""
        elongation = 2 * math.sqrt(self.area / math.pi) / self.thickness
        is_compact = elongation <= _MAX_ELONGATION and self.length * self.zoom <= _MAX_LENGTH
        return self.has_objects and is_compact


def measure_shapes(training_set: TrainingSet) -> Shapes:
    """Measure the labels of a training set, which must have masks."""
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
    # Counting pixel steps overstates an outline by 4 / pi, averaged over all directions.
    perimeter = math.pi / 4 * sum(map(_outline_steps, objects or [Crop(target.mask)]))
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
    """The number of connected parts, on a grid twice as fine as the patches."""
    scale = 2 * math.sqrt(DEFAULT_PATCHES / mask.size)
    grid = max(round(mask.shape[0] * scale), 1), max(round(mask.shape[1] * scale), 1)
    return cv2.connectedComponents((pooled(mask, grid).reshape(grid) > 0).view(np.uint8))[0] - 1


def _outline_steps(crop: Crop) -> int:
    mask = crop.padded()
    return int(
        np.count_nonzero(mask[1:] != mask[:-1]) + np.count_nonzero(mask[:, 1:] != mask[:, :-1])
    )
