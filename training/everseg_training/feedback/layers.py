"""Classes whose labels overlap cannot compete for pixels, so they go in separate layers."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, count

import numpy as np

from everseg_core.names import name_key
from everseg_datasets import Dataset
from everseg_training.progress import track

MIN_OVERLAP = 0.2
"""The overlap, as a share of the smaller class, above which it is more than loose outlines."""

_MAX_IMAGES = 200


@dataclass(frozen=True)
class Placement:
    layer: str
    apart_from: tuple[str, ...] = ()
    """The overlapping classes that kept it out of the earlier layers."""
    is_own: bool = False
    """Whether the layer was made for this class alone."""

    @property
    def is_chosen(self) -> bool:
        return self.is_own or bool(self.apart_from)


def place_classes(
    dataset: Dataset, wanted: Mapping[str, str], registered: Mapping[str, str]
) -> dict[str, Placement]:
    """Give each class its `wanted` layer or, if its labels overlap there, `LAYER-2` and so on.

    `registered` has the layers of the dataset's existing classes, which never move.
    """
    layers = {name: layer for name, layer in registered.items() if name not in wanted}
    overlaps = _overlaps(dataset, [*wanted, *layers])
    placements = {}
    for name in sorted(wanted, key=lambda name: -dataset.pixels.get(name, 0)):
        apart_from: list[str] = []
        for number in count(1):
            layer = wanted[name] if number == 1 else f"{wanted[name]}-{number}"
            rivals = [o for o in overlaps[name] if name_key(layers.get(o, "")) == name_key(layer)]
            if not rivals:
                break
            apart_from += rivals
        layers[name] = layer
        placements[name] = Placement(layer, tuple(apart_from))
    return placements


def _overlaps(dataset: Dataset, names: Sequence[str]) -> dict[str, list[str]]:
    masked = set(names) - dataset.tag_only
    readers = [
        s.read_masks for s in dataset.samples if s.read_masks and len(s.present & masked) > 1
    ]
    shared: Counter[tuple[str, str]] = Counter()
    smaller: Counter[tuple[str, str]] = Counter()
    for read_masks in track(readers[:: len(readers) // _MAX_IMAGES + 1], "Overlaps"):
        masks = {name: mask for name, mask in read_masks().by_class.items() if name in masked}
        areas = {name: int(np.count_nonzero(mask)) for name, mask in masks.items()}
        for first, second in combinations(sorted(masks), 2):
            shared[first, second] += int(np.count_nonzero(masks[first] & masks[second]))
            smaller[first, second] += min(areas[first], areas[second])
    overlaps = defaultdict(list)
    for (first, second), pixels in shared.items():
        if pixels > MIN_OVERLAP * smaller[first, second]:
            overlaps[first].append(second)
            overlaps[second].append(first)
    return overlaps
