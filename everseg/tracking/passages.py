"""The part of an object's way that lies beyond the frame's edge.

The centroid of what is in view never reaches the edge, so a line near it would count nothing.
"""

import numpy as np

from everseg.tracking.extents import Extent
from everseg.tracking.lines import Point

_STEP = 0.25
"""An object has a heading once it has moved this far, in its own sizes."""
_AT_THE_EDGE = 0.25
"""The gap to the edge, in its own sizes, plus two frames' travel."""


class Passage:
    """One object's way through a frame of `size`."""

    def __init__(self, first: Extent, size: tuple[int, int], *, was_there: bool) -> None:
        """An object that `was_there` in the video's first frame was not seen to come in."""
        self._size, self._was_there = np.array(size, float), was_there
        self._first = self._last = self._anchor = first
        self._whole = np.array(first.box[2:], float)
        """The largest that it has been seen."""
        self._frames = 0
        self._first_velocity: np.ndarray | None = None
        self._velocity: np.ndarray | None = None
        """In pixels a sighting."""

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
        """Where its centroid was before its first sighting, if that was at the edge."""
        back = None if self._first_velocity is None else -self._first_velocity
        return self._beyond(self._first, back, is_out=not self._was_there)

    def destination(self, *, is_still_there: bool) -> Point | None:
        """The same after its last. An object that `is_still_there` at the end did not leave."""
        return self._beyond(self._last, self._velocity, is_out=not is_still_there)

    def _beyond(self, seen: Extent, velocity: np.ndarray | None, *, is_out: bool) -> Point | None:
        if velocity is None:
            return None
        corner, sides = np.array(seen.box[:2]), np.array(seen.box[2:])
        gaps = np.where(velocity > 0, self._size - corner - sides, corner)
        if not is_out:  # Only the part that the edge hides is beyond it.
            hidden = (self._whole - sides) * (gaps <= seen.slack)
            x, y = seen.centroid + np.sign(velocity) * hidden / 2
            return float(x), float(y)
        # It must be heading for that edge, and not merely drifting as it walks along it.
        speeds = np.abs(velocity)
        is_near = (gaps <= _AT_THE_EDGE * self._whole + 2 * speeds) & (speeds > speeds.max() / 2)
        if not is_near.any():
            return None
        left = np.where(velocity > 0, self._size - seen.centroid, seen.centroid) + 1
        x, y = seen.centroid + velocity * (left[is_near] / speeds[is_near]).min()
        return float(x), float(y)
