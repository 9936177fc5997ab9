"""Rectangles of a photo, for zooming in on a small object."""

from typing import NamedTuple

from everseg_core.media.photo import Size


class Window(NamedTuple):
    """A rectangle within the photo, in whole pixels."""

    left: int
    top: int
    size: Size

    @classmethod
    def around(cls, x: float, y: float, side: float, photo: Size) -> "Window":
        """A square centred on a point, then shifted and clipped to lie within the photo."""
        width, height = (min(max(round(side), 1), length) for length in photo)
        left = min(max(round(x - width / 2), 0), photo.width - width)
        top = min(max(round(y - height / 2), 0), photo.height - height)
        return cls(left, top, Size(width, height))

    @property
    def box(self) -> tuple[int, int, int, int]:
        """Left, top, right and bottom."""
        return self.left, self.top, self.left + self.size.width, self.top + self.size.height
