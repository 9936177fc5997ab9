"""Which object of this frame is which of the last.

After ByteTrack (Zhang et al., 2022): predicted boxes are matched by IoU, for proven objects first,
and a doubtful detection yields to a confident one. What is left is matched across classes, and
then by distance, since a small or fast thing may not overlap itself. A second pass keeps
objects alive on the detections below the cut, which never start one.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pycocotools import mask as coco
from scipy.optimize import linear_sum_assignment

from everseg.tracking.extents import Extent
from everseg.tracking.motion import Motion, TrackBox
from everseg_core.answers import Instance
from everseg_core.arrays import Bools

LOOK_AHEAD = 12
"""For so many frames, it may still change whom an object belongs to, and whether it is one."""

BRIEFEST_SECONDS = 0.15
"""Three sightings that span this long are an object."""

_CONFIDENT = 0.5
_MIN_IOU, _MIN_IOU_ACROSS_CLASSES = 0.2, 0.5
_REACH, _FIRST_REACH = 1.0, 2.5
"""From where it was expected, in its own sizes. With one sighting, its speed is unknown."""
_MAX_SIZE_RATIO = 2.0
_MIN_IOU_OF_DOUBTFUL = 0.3
_PATIENCE_FRAMES = 5
"""An object is given up when it has been missed for so many frames, and one of these times."""
_PATIENCE_AT_THE_EDGE, _PATIENCE_IN_VIEW = 2.0, 10.0
_LONGEST_STEP = 1.0
"""In seconds. Things in a time-lapse move as little between frames as in a slow video."""
_FLICKER_PATIENCE_FRAMES = 2
_PROOFS = ((2, 1.0), (3, BRIEFEST_SECONDS), (8, 0.0))
"""So many sightings, over at least so many seconds, are an object and not a flicker. A doubtful
sighting counts for a part of one."""

Affinities = NDArray[np.float64]
"""(tracklets, detections)"""


@dataclass(eq=False)
class Tracklet:
    """The sightings of what may be one object."""

    motion: Motion
    last: Instance
    """Its latest sighting in its own class."""
    first_seconds: float
    last_seconds: float
    extent: Extent
    """Of its latest sighting."""
    unseen: float = 0
    """Seconds since then, with no step longer than `_LONGEST_STEP`."""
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
    tracklet: Tracklet


class Association:
    def __init__(self) -> None:
        self._tracklets: list[Tracklet] = []
        self._seconds = 0.0

    def step(
        self,
        found: Sequence[Instance],
        doubtful: Sequence[Instance],
        seconds: float,
        size: tuple[int, int],
    ) -> list[Sighting]:
        """A sighting for each of `found`, and then for each of `doubtful` that continues an object.

        `size` is the frame's width and height.
        """
        elapsed, self._seconds = min(seconds - self._seconds, _LONGEST_STEP), seconds
        for tracklet in self._tracklets:
            tracklet.motion.predict(elapsed)
            tracklet.unseen += elapsed
        self._tracklets = [one for one in self._tracklets if not _ends(one, size)]
        every = [*found, *doubtful]
        extents = list(map(Extent.of, every))
        boxes = _boxes(extent.box for extent in extents)
        expected = _boxes(tracklet.motion.box for tracklet in self._tracklets)
        covered = _overlaps(expected, boxes, of_first=True)
        at_edge = np.array([extent.touches_edge(*size) for extent in extents], bool)
        owners = self._match(every, len(found), boxes, expected, at_edge)
        is_object = np.array([tracklet.is_object for tracklet in self._tracklets], bool)
        for tracklet in self._tracklets:
            tracklet.missed += 1
        sightings = []
        for column, (one, box, extent) in enumerate(zip(every, boxes, extents, strict=True)):
            if (row := owners.get(column)) is not None:
                others = (covered[:, column] > 0) & is_object
                tracklet = self._tracklets[row]
                if tracklet.unseen > _PATIENCE_AT_THE_EDGE and not covered[row, column]:
                    tracklet.motion = Motion(box)  # It had stopped, or turned.
                else:
                    tracklet.motion.update(box, is_crowded=bool(others.sum() > others[row]))
            elif column < len(found):
                tracklet = Tracklet(Motion(box), one, seconds, seconds, extent)
                self._tracklets.append(tracklet)
            else:
                continue
            sightings.append(Sighting(one, extent, seconds, tracklet))
            self._add(sightings[-1])
        return sightings

    def _match(
        self,
        found: Sequence[Instance],
        above: int,
        boxes: TrackBox,
        expected: TrackBox,
        at_edge: Bools,
    ) -> dict[int, int]:
        """Each detection's tracklet, both by position. The first `above` are above the cut."""
        tracklets = self._tracklets
        if not tracklets or not found:
            return {}
        same_class = np.equal.outer([t.last.id for t in tracklets], [one.id for one in found])
        same_layer = np.equal.outer([t.last.layer for t in tracklets], [one.layer for one in found])
        is_object = np.array([tracklet.is_object for tracklet in tracklets])[:, None]
        is_lost = np.array([_is_lost(tracklet) for tracklet in tracklets])[:, None]
        is_confident = np.array([one.confidence >= _CONFIDENT for one in found])
        is_above = np.arange(len(found)) < above
        ious = _overlaps(expected, boxes)
        near = same_class * _nearness(tracklets, expected, boxes)
        overlap = ious * (same_class & (ious >= _MIN_IOU))
        # A less confident detection comes after the confident ones, unless it fits far better.
        overlap = overlap * np.where(is_confident, 1, 0.7)
        across = ious * (same_layer & (ious >= _MIN_IOU_ACROSS_CLASSES))
        recent = [one * is_above * ~is_lost for one in (overlap * is_object, overlap, across, near)]
        second = overlap * (is_object & ~is_above & ~is_lost & (ious >= _MIN_IOU_OF_DOUBTFUL))
        # An object that was lost in view has gone on or stayed. What is at the edge is new.
        stayed = same_class * _nearness(tracklets, _boxes(t.extent.box for t in tracklets), boxes)
        again = np.maximum(near * is_lost, stayed) * (is_object & is_above & ~at_edge)
        owners: dict[int, int] = {}
        for scores in (*recent, again, second):
            scores[list(owners.values())] = scores[:, list(owners)] = 0
            for row, column in zip(*linear_sum_assignment(scores, maximize=True), strict=True):
                if scores[row, column] > 0:
                    owners[int(column)] = int(row)
        return owners

    def _add(self, sighting: Sighting) -> None:
        tracklet, one = sighting.tracklet, sighting.instance
        tracklet.missed, tracklet.last_seconds = 0, sighting.seconds
        tracklet.unseen, tracklet.extent = 0, sighting.extent
        tracklet.votes[one.label] += 1
        is_outvoted = (
            tracklet.votes[one.label] > tracklet.votes[tracklet.last.label]
            and not tracklet.is_named
        )
        if one.id == tracklet.last.id or is_outvoted:
            tracklet.last, tracklet.strays = one, []
        else:
            tracklet.strays.append(sighting)
        tracklet.evidence += min(one.confidence / _CONFIDENT, 1)
        seen, span = tracklet.evidence, round(tracklet.last_seconds - tracklet.first_seconds, 3)
        tracklet.is_object |= any(seen >= count and span >= seconds for count, seconds in _PROOFS)
        if len(tracklet.strays) >= LOOK_AHEAD:  # Something else has taken its place.
            since = tracklet.strays[0].seconds
            heir = Tracklet(tracklet.motion, one, since, sighting.seconds, sighting.extent)
            heir.is_object = tracklet.is_over = True
            self._tracklets[self._tracklets.index(tracklet)] = heir
            for stray in tracklet.strays:
                stray.tracklet = heir
                heir.votes[stray.instance.label] += 1


def _ends(tracklet: Tracklet, size: tuple[int, int]) -> bool:
    if not tracklet.is_object:
        tracklet.is_over = tracklet.missed > _FLICKER_PATIENCE_FRAMES
        return tracklet.is_over
    at_edge = tracklet.extent.touches_edge(*size)
    centre = tracklet.motion.box[:2] + tracklet.motion.box[2:] / 2
    is_outside = bool((centre < 0).any() or (centre > size).any())
    # It has left at once, or the next to come in at that edge would get its number.
    has_left = is_outside and tracklet.missed > 1 and (at_edge or tracklet.unseen <= _LONGEST_STEP)
    is_long = tracklet.unseen > (_PATIENCE_AT_THE_EDGE if at_edge else _PATIENCE_IN_VIEW)
    tracklet.is_over = has_left or (is_long and tracklet.missed > _PATIENCE_FRAMES)
    return tracklet.is_over


def _is_lost(tracklet: Tracklet) -> bool:
    """Whether it has been missed for too long to trust its motion."""
    return tracklet.unseen > _PATIENCE_AT_THE_EDGE and tracklet.missed > _PATIENCE_FRAMES


def _boxes(boxes: Iterable[ArrayLike]) -> TrackBox:
    return np.array(list(boxes), float).reshape(-1, 4)


def _overlaps(first: TrackBox, second: TrackBox, *, of_first: bool = False) -> Affinities:
    """IoU, or the share of each of `first` that each of `second` covers."""
    if not len(first) or not len(second):
        return np.zeros((len(first), len(second)))
    return np.asarray(coco.iou(first, second, [of_first] * len(second)))


def _nearness(tracklets: Sequence[Tracklet], expected: TrackBox, boxes: TrackBox) -> Affinities:
    """From 1, at the very place, to 0: out of reach, or of another size."""
    centres, seen = expected[:, :2] + expected[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2
    sizes, seen_sizes = expected[:, 2:].max(1)[:, None], boxes[:, 2:].max(1)
    reach = np.array([_FIRST_REACH if t.votes.total() == 1 else _REACH for t in tracklets])[:, None]
    distances = np.hypot(*(np.subtract.outer(centres[:, i], seen[:, i]) for i in range(2)))
    is_alike = np.abs(np.log(sizes / seen_sizes)) <= np.log(_MAX_SIZE_RATIO)
    return np.asarray(is_alike * (1 - distances / (reach * sizes)).clip(0))
