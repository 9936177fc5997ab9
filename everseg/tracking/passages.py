"""Extrapolating an object's path beyond the frame's edge.

The visible part's centroid never reaches the edge, so a line near it would count nothing.
"""

import numpy as np

from everseg.tracking.extents import Extent
from everseg.tracking.lines import Point

_STEP = 0.25
"""Velocity is estimated each time that the object has moved this many of its own sizes."""
_AT_THE_EDGE = 0.25
"""An object is at the edge within this many of its own sizes, plus two frames' travel."""


class Passage:
    """One object's path through a frame of `size`."""

    def __init__(self, first: Extent, size: tuple[int, int], *, was_there: bool) -> None:
        """`was_there` means that the object was in the video's first frame, so it did not enter."""
        self._size, self._was_there = np.array(size, float), was_there
        self._first = self._last = self._anchor = first
        self._whole = np.array(first.box[2:], float)
        """The largest width and height seen so far."""
        self._frames = 0
        self._first_velocity: np.ndarray | None = None
        self._velocity: np.ndarray | None = None
        """The latest velocity, in pixels per sighting."""

    def step(self, extent: Extent) -> None:
        self._last, self._frames = extent, self._frames + 1
        self._whole = np.maximum(self._whole, extent.box[2:])
        moved = np.subtract(extent.centroid, self._anchor.centroid)
        if np.hypot(*moved) >= _STEP * min(extent.box[2:]):
            self._velocity, self._anchor, self._frames = moved / self._frames, extent, 0
            if self._first_velocity is None:
                self._first_velocity = self._velocity

    @property
    def has_entered(self) -> bool:
        """Whether `origin` is known."""
        is_whole = not (self._was_there and self._last.touches_edge(*self._size))
        return self._first_velocity is not None and is_whole

    def origin(self) -> Point | None:
        """The estimated centroid before the first sighting, or None if it was not at the edge."""
        back = None if self._first_velocity is None else -self._first_velocity
        return self._beyond(self._first, back, is_out=not self._was_there)

    def destination(self, *, is_still_there: bool) -> Point | None:
        """The estimated centroid after the last sighting. If `is_still_there`, it did not leave."""
        return self._beyond(self._last, self._velocity, is_out=not is_still_there)

    def _beyond(self, seen: Extent, velocity: np.ndarray | None, *, is_out: bool) -> Point | None:
        if velocity is None:
            return None
        corner, sides = np.array(seen.box[:2]), np.array(seen.box[2:])
        gaps = np.where(velocity > 0, self._size - corner - sides, corner)
        if not is_out:  # Only correct for the part that the edge hides.
            hidden = (self._whole - sides) * (gaps <= seen.slack)
            x, y = seen.centroid + np.sign(velocity) * hidden / 2
            return float(x), float(y)
        # The object must be heading for that edge, and not just moving along it.
        speeds = np.abs(velocity)
        is_near = (gaps <= _AT_THE_EDGE * self._whole + 2 * speeds) & (speeds > speeds.max() / 2)
        if not is_near.any():
            return None
        left = np.where(velocity > 0, self._size - seen.centroid, seen.centroid) + 1
        x, y = seen.centroid + velocity * (left[is_near] / speeds[is_near]).min()
        return float(x), float(y)
