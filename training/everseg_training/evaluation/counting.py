"""How far each photo's count is from the truth."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from everseg_core.answers import MaskRegion
from everseg_core.arrays import Bools
from everseg_core.masks.rle import Rle
from everseg_datasets import Instance
from everseg_training.evaluation.metrics import mean_of

FEWEST = 5
"""A count's error is relative to the true count, or to this number if that is larger."""


class Count(NamedTuple):
    photo: str
    true: int
    counted: int


def is_labelled(mask: Rle, void: Bools | None) -> bool:
    if void is None:
        return True
    crop = mask.crop()
    return bool(2 * np.count_nonzero(void[crop.window] & crop.mask) <= crop.area)


class Counts:
    """True and predicted counts by class, for each photo whose labels or answer have the class."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.by_class: dict[str, list[Count]] = {name: [] for name in classes}

    def add(
        self,
        photo: str,
        true: Sequence[Instance],
        found: Iterable[tuple[str, MaskRegion]],
        void: Bools | None,
    ) -> None:
        """Count one photo, skipping classes with a crowd and objects mostly in the void."""
        expected = Counter(one.label for one in true)
        counted = Counter(label for label, region in found if is_labelled(region.rle, void))
        crowds = {one.label for one in true if one.crowd}
        for name in ((expected | counted).keys() - crowds) & self.by_class.keys():
            self.by_class[name].append(Count(photo, expected[name], counted[name]))

    def error(self, name: str) -> float | None:
        counts = self.by_class.get(name, ())
        return mean_of([abs(one.counted - one.true) / max(one.true, FEWEST) for one in counts])
