"""Turning a video's answers into tracks, with a track id on each object."""

import logging
import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from everseg.tracking.association import (
    BRIEFEST_SECONDS,
    LOOK_AHEAD,
    Association,
    Sighting,
    Tracklet,
)
from everseg.tracking.lines import Crossing, Line, Point, Watch
from everseg.tracking.passages import Passage
from everseg.tracking.tracks import Totals, Track, TrackedFrame
from everseg_core.answers import Instance, Instances

T = TypeVar("T")

_CLEAR_OF_A_LINE = 0.2
"""An object is clear of a line at this share of its box's shorter side."""

logger = logging.getLogger(__name__)


@dataclass
class _OpenTrack:
    """A track that has not ended."""

    number: int
    kind: Instance
    """A sighting that has the track's class."""
    first_seconds: float
    last_seconds: float
    watches: list[Watch]
    passage: Passage
    entry: Point | None
    """The first centroid, kept until the crossings before it have been counted."""
    crossings: list[Crossing] = field(default_factory=list)


class Tracker(Generic[T]):
    """Tracks one video.

    Output lags by `LOOK_AHEAD` frames, since only later frames tell an object from a flicker. Each
    frame's item of type `T` comes out with it. Nothing is kept of a track that has ended.
    """

    def __init__(self, file: str, lines: Sequence[Line] = ()) -> None:
        self._file, self._lines = file, lines
        self._association = Association()
        self._waiting: deque[tuple[T, Instances, float, list[Sighting]]] = deque()
        self._open: dict[Tracklet, _OpenTrack] = {}
        self._objects: Counter[str] = Counter()
        self._crossings: Counter[tuple[int, int, str]] = Counter()
        self._untracked: Counter[str] = Counter()
        self._released_seconds = -math.inf

    def follow(
        self, frames: Iterable[tuple[T, Instances, float]]
    ) -> Iterator[tuple[T, TrackedFrame]]:
        """Track `frames`, given in order as (item, answer, time in seconds)."""
        for item, answer, seconds in frames:
            for line in self._lines:
                line.check_within(answer.width, answer.height)
            size = (answer.width, answer.height)
            sightings = self._association.step(
                answer.instances, answer.doubtful or (), seconds, size
            )
            self._waiting.append((item, answer, seconds, sightings))
            if len(self._waiting) > LOOK_AHEAD:
                yield self._emit_oldest()
        while self._waiting:
            yield self._emit_oldest()
        if self._untracked:
            logger.warning(
                "%s: the counts may be low. %d of the sightings joined no track, in frames too far "
                "apart to follow them: give a smaller stride, or film at a higher rate",
                self._file,
                self._untracked.total(),
            )

    def _emit_oldest(self) -> tuple[T, TrackedFrame]:
        item, answer, seconds, sightings = self._waiting.popleft()
        size = (answer.width, answer.height)
        instances = [self._number(one, size) for one in sightings if one.tracklet.is_object]
        is_last = not self._waiting
        over = [t for t in self._open if is_last or (t.is_over and t.last_seconds <= seconds)]
        ended = [self._close(self._open.pop(t), is_last and t.missed == 0) for t in over]
        counts = dict(Counter(one.label for one in instances))
        untracked = self._untracked_among(sightings, seconds)
        self._untracked.update(untracked)
        self._released_seconds = seconds
        truncated = list(dict.fromkeys([*answer.truncated, *untracked]))
        update = {
            "instances": instances,
            "counts": counts,
            "truncated": truncated,
            "doubtful": None,
        }
        totals = Totals(dict(self._objects), dict(self._crossings), dict(self._untracked))
        return item, TrackedFrame(answer.model_copy(update=update), ended, totals, is_last)

    def _untracked_among(self, sightings: Sequence[Sighting], seconds: float) -> list[str]:
        """The labels of untracked sightings, unless a nearby frame shows them to be flickers."""
        following = self._waiting[0][2] if self._waiting else math.inf
        if min(seconds - self._released_seconds, following - seconds) < BRIEFEST_SECONDS:
            return []
        return [one.instance.label for one in sightings if not one.tracklet.is_object]

    def _number(self, sighting: Sighting, size: tuple[int, int]) -> Instance:
        one, seconds, tracklet = sighting.instance, sighting.seconds, sighting.tracklet
        if (track := self._open.get(tracklet)) is None:
            tracklet.is_named = True
            self._objects[tracklet.last.label] += 1
            watches = [Watch(number, line) for number, line in enumerate(self._lines)]
            passage = Passage(sighting.extent, size, was_there=self._released_seconds == -math.inf)
            number, entry = self._objects.total(), sighting.extent.centroid
            track = _OpenTrack(number, tracklet.last, seconds, seconds, watches, passage, entry)
            self._open[tracklet] = track
        else:
            track.passage.step(sighting.extent)
        if track.passage.has_entered:
            self._count_entry(track)
        track.last_seconds = seconds
        box, centroid = sighting.extent
        margin = _CLEAR_OF_A_LINE * min(box[2:])
        self._count(track, [watch.step(centroid, seconds, margin) for watch in track.watches])
        kind = {"label": track.kind.label, "id": track.kind.id}
        return one.model_copy(update={"track": track.number, **kind})

    def _count(self, track: _OpenTrack, crossings: Iterable[Crossing | None]) -> None:
        for crossing in filter(None, crossings):
            track.crossings.append(crossing)
            self._crossings[crossing.line, crossing.direction, track.kind.label] += 1

    def _count_entry(self, track: _OpenTrack) -> None:
        first, track.entry = track.entry, None
        if first and (origin := track.passage.origin()):
            seconds = track.first_seconds
            self._count(track, [one.came_from(origin, first, seconds) for one in track.watches])

    def _close(self, track: _OpenTrack, is_still_there: bool) -> Track:
        self._count_entry(track)
        if end := track.passage.destination(is_still_there=is_still_there):
            margin = math.inf if is_still_there else 0
            self._count(track, [one.step(end, track.last_seconds, margin) for one in track.watches])
        self._count(track, [watch.finish() for watch in track.watches])
        return Track(
            file=self._file,
            track=track.number,
            label=track.kind.label,
            first_seconds=round(track.first_seconds, 3),
            last_seconds=round(track.last_seconds, 3),
            crossings=sorted(track.crossings, key=lambda crossing: crossing.seconds),
        )
