"""Rectangles of a photo, for looking closely at a small thing."""

from typing import NamedTuple

from everseg_core.media.photo import Size


class Window(NamedTuple):
    """In whole pixels, within the photo."""

    left: int
    top: int
    size: Size

    @classmethod
    def around(cls, x: float, y: float, side: float, photo: Size) -> "Window":
        """A square about a point, moved into the photo, and cut where the photo is narrower."""
        width, height = (min(max(round(side), 1), length) for length in photo)
        left = min(max(round(x - width / 2), 0), photo.width - width)
        top = min(max(round(y - height / 2), 0), photo.height - height)
        return cls(left, top, Size(width, height))

    @property
    def box(self) -> tuple[int, int, int, int]:
        """Left, top, right and bottom."""
        return self.left, self.top, self.left + self.size.width, self.top + self.size.height
