"""A mask cropped to its box, so that an object costs its own area and not the photo's."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from everseg_core.arrays import Bools


@dataclass(frozen=True, eq=False)
class Crop:
    mask: Bools
    """(height, width), entirely inside the photo."""
    left: int = 0
    top: int = 0

    @property
    def window(self) -> tuple[slice, slice]:
        """The rows and columns that the crop covers in the photo."""
        height, width = self.mask.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)

    @property
    def area(self) -> int:
        return int(np.count_nonzero(self.mask))

    def padded(self, by: int = 1) -> NDArray[np.uint8]:
        """The mask as zeros and ones, with a margin of zeros."""
        height, width = self.mask.shape
        canvas = np.zeros((height + 2 * by, width + 2 * by), np.uint8)
        canvas[by : by + height, by : by + width] = self.mask
        return canvas

    def intersection(self, other: "Crop") -> Self:
        left, top = max(self.left, other.left), max(self.top, other.top)
        own, theirs = (one.mask[top - one.top :, left - one.left :] for one in (self, other))
        height, width = map(min, own.shape, theirs.shape)
        return type(self)(own[:height, :width] & theirs[:height, :width], left, top)

    def overlap(self, other: "Crop") -> int:
        return self.intersection(other).area

    def moved(self, right: int, down: int) -> Self:
        return type(self)(self.mask, self.left + right, self.top + down)


def crops_of(numbers: NDArray[np.integer[Any]]) -> dict[int, Crop]:
    """Crop each object out of a (height, width) map of ids, in which 0 is the background."""
    starts, ends = numbers != 0, numbers != 0
    differs = numbers[:, 1:] != numbers[:, :-1]
    starts[:, 1:] &= differs
    ends[:, :-1] &= differs
    # Runs along the rows are far fewer than pixels, and span the same boxes.
    rows, lefts = np.divmod(np.flatnonzero(starts), numbers.shape[1])
    rights = np.flatnonzero(ends) % numbers.shape[1]
    owners = numbers[rows, lefts]
    order = np.argsort(owners, kind="stable")
    found, first = np.unique(owners[order], return_index=True)
    sides = (
        np.minimum.reduceat(lefts[order], first),
        np.minimum.reduceat(rows[order], first),
        np.maximum.reduceat(rights[order], first) + 1,
        np.maximum.reduceat(rows[order], first) + 1,
    )
    return {
        number: Crop(numbers[top:bottom, left:right] == number, left, top)
        for number, (left, top, right, bottom) in zip(
            found.tolist(), np.transpose(sides).tolist(), strict=True
        )
    }
