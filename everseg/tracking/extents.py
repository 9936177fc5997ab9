"""An object's box and centroid, robust to stray pixels."""

from typing import NamedTuple

import numpy as np

from everseg_core.answers import Instance
from everseg_core.arrays import Ints

_STRAY_SHARE = 0.02


class Extent(NamedTuple):
    box: tuple[int, int, int, int]
    """x, y, width and height of the mask's bulk. One distant speck can double its `bbox`."""
    centroid: tuple[float, float]
    """x and y, where the first pixel spans 0 to 1."""

    @property
    def slack(self) -> float:
        """The gap that the trimmed box may leave to a frame edge that the object touches."""
        return 1 + 2 * _STRAY_SHARE * max(self.box[2:])

    def touches_edge(self, width: float, height: float) -> bool:
        x, y, across, down = self.box
        return min(x, y, width - x - across, height - y - down) <= self.slack

    @classmethod
    def of(cls, one: Instance) -> "Extent":
        crop = one.rle.crop()
        (left, width, x), (top, height, y) = (_span(crop.mask.sum(axis)) for axis in (0, 1))
        return cls((crop.left + left, crop.top + top, width, height), (crop.left + x, crop.top + y))


def _span(sums: Ints) -> tuple[int, int, float]:
    """The start, length and centre of the pixels along one axis."""
    shares = sums.cumsum() / sums.sum()
    first, last = np.searchsorted(shares, [_STRAY_SHARE, 1 - _STRAY_SHARE]).tolist()
    return first, last - first + 1, float(np.arange(len(sums)) @ sums / sums.sum()) + 0.5
