"""Which object of this frame is which of the last.

After ByteTrack (Zhang et al., 2022): predicted boxes are matched by IoU, for proven objects first,
and a doubtful detection yields to a confident one. What is left is matched across classes, and
then by distance, since a small or fast thing may not overlap itself.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco
from scipy.optimize import linear_sum_assignment

from everseg_cascade.results import Instance
from everseg_cascade.tracking.extents import Extent
from everseg_cascade.tracking.motion import Box, Motion

LOOK_AHEAD = 12
"""For so many frames, it may still change whom an object belongs to, and whether it is one."""

_CONFIDENT = 0.5
_MIN_IOU, _MIN_IOU_ACROSS_CLASSES = 0.2, 0.5
_REACH, _FIRST_REACH = 1.0, 2.5
"""From where it was expected, in its own sizes. With one sighting, its speed is unknown."""
_MAX_SIZE_RATIO = 2.0
_PATIENCE_SECONDS, _PATIENCE_FRAMES = 2.0, 5
"""An object is given up when it has been missed for both."""
_FLICKER_PATIENCE_FRAMES = 2
_PROOFS = ((2, 1.0), (3, 0.15), (8, 0.0))
"""So many sightings, over at least so many seconds, are an object and not a flicker. A doubtful
sighting counts for a part of one."""

Scores = NDArray[np.float64]
"""(trails, objects)"""


@dataclass(eq=False)
class Trail:
    """The sightings of what may be one object."""

    motion: Motion
    last: Instance
    """Its latest sighting in its own class."""
    first_seconds: float
    last_seconds: float
    votes: Counter[str] = field(default_factory=Counter)
    """Sightings by label."""
    evidence: float = 0
    missed: int = 0
    is_object: bool = False
    is_named: bool = False
    """Once it is, its class stays."""
    is_over: bool = False
    strays: list["Sighting"] = field(default_factory=list)
    """Its latest sightings, while they are of another class."""


@dataclass(eq=False)
class Sighting:
    instance: Instance
    extent: Extent
    seconds: float
    trail: Trail


class Association:
    def __init__(self) -> None:
        self._trails: list[Trail] = []
        self._seconds = 0.0

    def step(
        self, found: Sequence[Instance], seconds: float, size: tuple[int, int]
    ) -> list[Sighting]:
        """One sighting for each of `found`, in order. `size` is the frame's width and height."""
        for trail in self._trails:
            trail.motion.predict(seconds - self._seconds)
        self._seconds = seconds
        self._trails = [trail for trail in self._trails if not self._ends(trail, size)]
        extents = list(map(Extent.of, found))
        boxes = np.array([extent.box for extent in extents], float).reshape(-1, 4)
        expected = np.array([trail.motion.box for trail in self._trails]).reshape(-1, 4)
        covered = _overlaps(expected, boxes, of_first=True)
        owners = self._match(found, boxes, expected)
        is_object = np.array([trail.is_object for trail in self._trails], bool)
        for trail in self._trails:
            trail.missed += 1
        sightings = []
        for column, (one, box) in enumerate(zip(found, boxes, strict=True)):
            if (row := owners.get(column)) is None:
                self._trails.append(trail := Trail(Motion(box), one, seconds, seconds))
            else:
                others = (covered[:, column] > 0) & is_object
                trail = self._trails[row]
                trail.motion.update(box, is_crowded=bool(others.sum() > others[row]))
            sightings.append(Sighting(one, extents[column], seconds, trail))
            self._add(sightings[-1])
        return sightings

    def _match(self, found: Sequence[Instance], boxes: Box, expected: Box) -> dict[int, int]:
        """For each object that has one, its trail, both by position."""
        trails = self._trails
        if not trails or not found:
            return {}
        same_class = np.equal.outer([t.last.id for t in trails], [one.id for one in found])
        same_layer = np.equal.outer([t.last.layer for t in trails], [one.layer for one in found])
        is_object = np.array([trail.is_object for trail in trails])[:, None]
        is_confident = np.array([one.confidence >= _CONFIDENT for one in found])
        ious = _overlaps(expected, boxes)
        near = same_class * _nearness(trails, expected, boxes)
        overlap = ious * (same_class & (ious >= _MIN_IOU))
        # A doubtful object goes to a trail after the confident ones, unless it fits far better.
        overlap = overlap * np.where(is_confident, 1, 0.7)
        across = ious * (same_layer & (ious >= _MIN_IOU_ACROSS_CLASSES))
        owners: dict[int, int] = {}
        for scores in (overlap * is_object, overlap, across, near):
            scores[list(owners.values())] = scores[:, list(owners)] = 0
            for row, column in zip(*linear_sum_assignment(scores, maximize=True), strict=True):
                if scores[row, column] > 0:
                    owners[int(column)] = int(row)
        return owners

    def _add(self, sighting: Sighting) -> None:
        trail, one = sighting.trail, sighting.instance
        trail.missed, trail.last_seconds = 0, sighting.seconds
        trail.votes[one.label] += 1
        is_outvoted = trail.votes[one.label] > trail.votes[trail.last.label] and not trail.is_named
        if one.id == trail.last.id or is_outvoted:
            trail.last, trail.strays = one, []
        else:
            trail.strays.append(sighting)
        trail.evidence += min(one.confidence / _CONFIDENT, 1)
        seen, span = trail.evidence, round(trail.last_seconds - trail.first_seconds, 3)
        trail.is_object |= any(seen >= count and span >= seconds for count, seconds in _PROOFS)
        if len(trail.strays) >= LOOK_AHEAD:  # Something else has taken its place.
            heir = Trail(trail.motion, one, trail.strays[0].seconds, sighting.seconds)
            heir.is_object = trail.is_over = True
            self._trails[self._trails.index(trail)] = heir
            for stray in trail.strays:
                stray.trail = heir
                heir.votes[stray.instance.label] += 1

    def _ends(self, trail: Trail, size: tuple[int, int]) -> bool:
        if trail.is_object:
            is_long = self._seconds - trail.last_seconds > _PATIENCE_SECONDS
            centre = trail.motion.box[:2] + trail.motion.box[2:] / 2
            # Or the next to come in at that edge would get its number.
            has_left = trail.missed > 1 and bool((centre < 0).any() or (centre > size).any())
            trail.is_over = has_left or (is_long and trail.missed > _PATIENCE_FRAMES)
        else:
            trail.is_over = trail.missed > _FLICKER_PATIENCE_FRAMES
        return trail.is_over


def _overlaps(first: Box, second: Box, *, of_first: bool = False) -> Scores:
    """IoU, or the share of each of `first` that each of `second` covers."""
    if not len(first) or not len(second):
        return np.zeros((len(first), len(second)))
    return np.asarray(coco.iou(first, second, [of_first] * len(second)))


def _nearness(trails: Sequence[Trail], expected: Box, boxes: Box) -> Scores:
    """From 1, at the very place, to 0: out of reach, or of another size."""
    centres, seen = expected[:, :2] + expected[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2
    sizes, seen_sizes = expected[:, 2:].max(1)[:, None], boxes[:, 2:].max(1)
    reach = np.array([_FIRST_REACH if t.votes.total() == 1 else _REACH for t in trails])[:, None]
    distances = np.hypot(*(np.subtract.outer(centres[:, i], seen[:, i]) for i in range(2)))
    is_alike = np.abs(np.log(sizes / seen_sizes)) <= np.log(_MAX_SIZE_RATIO)
    return np.asarray(is_alike * (1 - distances / (reach * sizes)).clip(0))
