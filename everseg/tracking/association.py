"""Data association: matching each frame's detections to tracklets.

This follows ByteTrack (Zhang et al., 2022). Predicted boxes are matched by IoU, confirmed tracklets
first, and confident detections are preferred. The rest are matched across classes, and then by
distance, since a small or fast object may not overlap its last position. A second pass extends
tracklets with detections below `min_confidence`, which never start one.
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
"""Output lags by this many frames, so that a detection can still be reassigned or dropped."""

BRIEFEST_SECONDS = 0.15
"""Three sightings that span this long confirm an object."""

_CONFIDENT = 0.5
_MIN_IOU = 0.2
_MIN_IOU_ACROSS_CLASSES = 0.5
_MATCH_RADIUS = 1.0
_FIRST_MATCH_RADIUS = 2.5
"""The matching radius, in object sizes. It is wider after one sighting, with speed unknown."""
_MAX_SIZE_RATIO = 2.0
_MIN_IOU_OF_DOUBTFUL = 0.3
_MAX_MISSED_FRAMES = 5
"""A track ends after more missed frames than this, and more unseen seconds than below."""
_MAX_UNSEEN_AT_EDGE = 2.0
_MAX_UNSEEN_IN_VIEW = 10.0
_LONGEST_STEP = 1.0
"""The cap on a time step, in seconds: objects in a time-lapse move little between frames."""
_MAX_MISSED_UNCONFIRMED = 2
_CONFIRMATIONS = ((2, 1.0), (3, BRIEFEST_SECONDS), (8, 0.0))
"""(sightings, seconds spanned): any pair confirms an object. Doubtful sightings count in part."""

Affinities = NDArray[np.float64]
"""(tracklets, detections)"""


@dataclass(eq=False)
class Tracklet:
    """The sightings of what may be one object."""

    motion: Motion
    last: Instance
    """The latest sighting that has the tracklet's own class."""
    first_seconds: float
    last_seconds: float
    extent: Extent
    """The extent of the latest sighting."""
    unseen: float = 0
    """Seconds since the latest sighting, with each step capped at `_LONGEST_STEP`."""
    votes: Counter[str] = field(default_factory=Counter)
    """The number of sightings of each label."""
    evidence: float = 0
    missed: int = 0
    is_object: bool = False
    is_named: bool = False
    """Whether it has been output as a track. Its class is then fixed."""
    is_over: bool = False
    strays: list["Sighting"] = field(default_factory=list)
    """The latest consecutive sightings that have another class."""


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
        """Match a frame. Return a sighting for each of `found` and each matched `doubtful`.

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
                if tracklet.unseen > _MAX_UNSEEN_AT_EDGE and not covered[row, column]:
                    tracklet.motion = Motion(box)  # The object stopped or turned while unseen.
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
        """Map detection indices to tracklet indices. Those from `above` on are doubtful."""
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
        # Look for a lost object where it was heading or was last seen. A detection at the edge is
        # new.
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
        tracklet.is_object |= any(
            seen >= count and span >= seconds for count, seconds in _CONFIRMATIONS
        )
        if len(tracklet.strays) >= LOOK_AHEAD:  # An object of another class has taken its place.
            since = tracklet.strays[0].seconds
            successor = Tracklet(tracklet.motion, one, since, sighting.seconds, sighting.extent)
            successor.is_object = tracklet.is_over = True
            self._tracklets[self._tracklets.index(tracklet)] = successor
            for stray in tracklet.strays:
                stray.tracklet = successor
                successor.votes[stray.instance.label] += 1


def _ends(tracklet: Tracklet, size: tuple[int, int]) -> bool:
    if not tracklet.is_object:
        tracklet.is_over = tracklet.missed > _MAX_MISSED_UNCONFIRMED
        return tracklet.is_over
    at_edge = tracklet.extent.touches_edge(*size)
    centre = tracklet.motion.box[:2] + tracklet.motion.box[2:] / 2
    is_outside = bool((centre < 0).any() or (centre > size).any())
    # End it as soon as it leaves, or the next object to enter at that edge would get its id.
    has_left = is_outside and tracklet.missed > 1 and (at_edge or tracklet.unseen <= _LONGEST_STEP)
    is_long = tracklet.unseen > (_MAX_UNSEEN_AT_EDGE if at_edge else _MAX_UNSEEN_IN_VIEW)
    tracklet.is_over = has_left or (is_long and tracklet.missed > _MAX_MISSED_FRAMES)
    return tracklet.is_over


def _is_lost(tracklet: Tracklet) -> bool:
    """Whether a tracklet has been unseen for too long to trust its predicted motion."""
    return tracklet.unseen > _MAX_UNSEEN_AT_EDGE and tracklet.missed > _MAX_MISSED_FRAMES


def _boxes(boxes: Iterable[ArrayLike]) -> TrackBox:
    return np.array(list(boxes), float).reshape(-1, 4)


def _overlaps(first: TrackBox, second: TrackBox, *, of_first: bool = False) -> Affinities:
    """Pairwise IoU or, with `of_first`, the share of each `first` box that is covered."""
    if not len(first) or not len(second):
        return np.zeros((len(first), len(second)))
    return np.asarray(coco.iou(first, second, [of_first] * len(second)))


def _nearness(tracklets: Sequence[Tracklet], expected: TrackBox, boxes: TrackBox) -> Affinities:
    """Pairwise closeness: 1 at the predicted centre, and 0 if too far or of another size."""
    centres, seen = expected[:, :2] + expected[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2
    sizes, seen_sizes = expected[:, 2:].max(1)[:, None], boxes[:, 2:].max(1)
    reach = np.array(
        [_FIRST_MATCH_RADIUS if t.votes.total() == 1 else _MATCH_RADIUS for t in tracklets]
    )[:, None]
    distances = np.hypot(*(np.subtract.outer(centres[:, i], seen[:, i]) for i in range(2)))
    is_alike = np.abs(np.log(sizes / seen_sizes)) <= np.log(_MAX_SIZE_RATIO)
    return np.asarray(is_alike * (1 - distances / (reach * sizes)).clip(0))
