"""Counting lines, and detecting when an object's centroid crosses one."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from everseg_core.base_model import ImmutableModel
from everseg_core.errors import ParameterError

Point = tuple[float, float]
_Place = tuple[float, float, float]
"""A time in seconds, and a position as `Line.place` gives it."""

_MIN_LENGTH = 2
"""A line of fewer pixels was probably given in fractions of the frame."""


class Line(NamedTuple):
    """A segment, in pixels of the upright frame."""

    x1: float
    y1: float
    x2: float
    y2: float

    @classmethod
    def checked(cls, given: str | Sequence[float]) -> "Line":
        try:
            line = cls(*map(float, given.split(",") if isinstance(given, str) else given))
        except (TypeError, ValueError):
            line = None
        if line is None or not _MIN_LENGTH <= line.length < math.inf:
            raise ParameterError(
                f"a line must be X1,Y1,X2,Y2, two different points in pixels: {given!r}"
            )
        return line

    def __str__(self) -> str:
        return ",".join(f"{value:g}" for value in self)

    @property
    def length(self) -> float:
        return math.hypot(self.x2 - self.x1, self.y2 - self.y1)

    def place(self, point: Point) -> Point:
        """A point's position: the share along the line, and the signed distance from it.

        The distance is in pixels, and positive below a line that is drawn from left to right.
        """
        dx, dy = self.x2 - self.x1, self.y2 - self.y1
        x, y = point[0] - self.x1, point[1] - self.y1
        return (x * dx + y * dy) / self.length**2, (y * dx - x * dy) / self.length

    def check_within(self, width: int, height: int) -> None:
        (left, right), (top, bottom) = sorted(self[::2]), sorted(self[1::2])
        if right <= 0 or bottom <= 0 or left >= width or top >= height:
            raise ParameterError(f"the line {self} lies outside the frame, of {width}x{height}")


class Crossing(ImmutableModel):
    line: int
    """The line's index among those that were given, from 0."""
    seconds: float
    direction: Literal[1, -1]
    """1 is downwards over a line that is drawn from left to right."""


class Watch:
    """Detects one object's crossings of one line.

    A crossing counts only once the object is clear of the line, so that jitter is not counted.
    """

    def __init__(self, number: int, line: Line) -> None:
        self._number, self._line = number, line
        self._last: _Place | None = None
        self._is_below = False
        self._was_clear = False
        self._pending: Crossing | None = None

    def step(self, centroid: Point, seconds: float, margin: float) -> Crossing | None:
        along, below = self._line.place(centroid)
        if self._last is None:
            self._is_below = below > 0
        elif (below > 0) != (self._last[2] > 0):
            is_back = (below > 0) == self._is_below
            self._pending = None if is_back else self._between(self._last, (seconds, along, below))
        self._last = (seconds, along, below)
        if abs(below) < margin:
            return None
        crossing, self._pending = self._pending, None
        self._is_below, self._was_clear = below > 0, True
        return crossing

    def came_from(self, origin: Point, first: Point, seconds: float) -> Crossing | None:
        """The crossing, if any, between `origin` and the `first` sighting at `seconds`."""
        start, end = ((seconds, *self._line.place(point)) for point in (origin, first))
        return self._between(start, end) if (start[2] > 0) != (end[2] > 0) else None

    def finish(self) -> Crossing | None:
        """The pending crossing of an object that was clear of the line and ended just past it."""
        return self._pending if self._was_clear else None

    def _between(self, start: _Place, end: _Place) -> Crossing | None:
        """The crossing between points on opposite sides, or None if it misses the segment."""
        share = start[2] / (start[2] - end[2])
        when, where, _ = (a + share * (b - a) for a, b in zip(start, end, strict=True))
        if not 0 <= where <= 1:
            return None
        return Crossing(
            line=self._number, seconds=round(when, 3), direction=1 if end[2] > 0 else -1
        )
