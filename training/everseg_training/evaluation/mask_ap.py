"""COCO's mask AP, with no limit on objects a photo. Only nearby objects are compared."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

import numpy as np

from everseg_core.answers import MaskRegion
from everseg_core.arrays import Bools
from everseg_core.masks.crops import Crop
from everseg_core.masks.rle import Rle
from everseg_datasets import Instance

_IOUS = np.linspace(0.5, 0.95, 10).tolist()
_RECALLS = np.linspace(0, 1, 101)
_CELL = 64
_MISS, _HIT, _IGNORED = range(3)


class MaskAp:
    """Accumulates mask AP image by image. Void pixels are ignored on both sides."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._true = Counter[str]()
        self._confidences: dict[str, list[float]] = {name: [] for name in classes}
        self._outcomes: dict[str, list[list[int]]] = {name: [] for name in classes}

    def add(
        self, true: Iterable[Instance], found: Iterable[tuple[str, MaskRegion]], void: Bools | None
    ) -> None:
        labelled: dict[str, _Truth] = defaultdict(_Truth)
        for one in true:
            crop = _labelled(one.mask, None if one.crowd else void)
            if one.label in self._outcomes and crop.area:
                labelled[one.label].add(crop, one.crowd)
                self._true[one.label] += not one.crowd
        for label, region in sorted(found, key=lambda pair: -pair[1].confidence):
            if label in self._outcomes and (crop := _labelled(region.rle, void)).area:
                self._confidences[label].append(region.confidence)
                self._outcomes[label].append(labelled[label].match(crop))

    def by_class(self) -> dict[str, tuple[float, float]]:
        """AP over IoUs from 0.5 to 0.95, and at 0.5, for the classes that have an object."""
        found = {}
        for name, count in (+self._true).items():
            order = np.argsort(np.negative(self._confidences[name]), kind="stable")
            outcomes = np.reshape(self._outcomes[name], (-1, len(_IOUS)))[order]
            aps = [_interpolated(at[at != _IGNORED] == _HIT, count) for at in outcomes.T]
            found[name] = float(np.mean(aps)), aps[0]
        return found

    def precision_recall(self, name: str) -> tuple[float | None, float | None]:
        """Precision and recall at an IoU of 0.5, or None without labelled or found objects."""
        outcomes = Counter(at[0] for at in self._outcomes.get(name, ()))
        hits, found, true = outcomes[_HIT], outcomes[_HIT] + outcomes[_MISS], self._true[name]
        return hits / found if found and true else None, hits / true if true else None


class _Truth:
    """One class's true objects in one image, indexed by the grid cells that their boxes touch."""

    def __init__(self) -> None:
        self._objects: list[tuple[Crop, int, bool]] = []
        self._by_cell: dict[tuple[int, ...], list[int]] = defaultdict(list)
        self._taken: list[set[int]] = [set() for _ in _IOUS]

    def add(self, crop: Crop, is_crowd: bool) -> None:
        for cell in _cells(crop):
            self._by_cell[cell].append(len(self._objects))
        self._objects.append((crop, crop.area, is_crowd))

    def match(self, crop: Crop) -> list[int]:
        """Match a detection to the best unmatched object. Returns its outcome at each IoU."""
        area, in_crowd, ious = crop.area, 0.0, []
        for index in {index for cell in _cells(crop) for index in self._by_cell.get(cell, ())}:
            other, other_area, is_crowd = self._objects[index]
            shared = crop.overlap(other)
            if is_crowd:
                in_crowd = max(in_crowd, shared / area)
            elif shared:
                ious.append((shared / (area + other_area - shared), index))
        outcomes = []
        for least, taken in zip(_IOUS, self._taken, strict=True):
            if free := [(iou, index) for iou, index in ious if iou >= least and index not in taken]:
                taken.add(max(free)[1])
            outcomes.append(_HIT if free else _IGNORED if in_crowd >= least else _MISS)
        return outcomes


def _labelled(mask: Rle, void: Bools | None) -> Crop:
    crop = mask.crop()
    return crop if void is None else Crop(crop.mask & ~void[crop.window], crop.left, crop.top)


def _cells(crop: Crop) -> Iterator[tuple[int, ...]]:
    return product(*(range(side.start // _CELL, side.stop // _CELL + 1) for side in crop.window))


def _interpolated(hits: Bools, true: int) -> float:
    """The mean, over 101 recalls, of the best precision at that recall or a higher one."""
    found = hits.cumsum()
    precision = np.append(found / np.arange(1, len(hits) + 1), 0)
    best = np.maximum.accumulate(precision[::-1])[::-1]
    return float(best[np.searchsorted(found / true, _RECALLS)].mean())
