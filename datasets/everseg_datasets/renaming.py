"""A dataset under other class names."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from everseg_core.arrays import Bools
from everseg_core.errors import ParameterError
from everseg_core.names import check_name, name_key
from everseg_datasets.model import Dataset, Masks, Sample
from everseg_datasets.report import listing


def renamed(dataset: Dataset, pairs: Sequence[str]) -> Dataset:
    """Rename classes by `NAME=NEW` pairs. Classes that end up with the same name are merged."""
    known = {name_key(name): name for name in dataset.classes}
    asked: dict[str, str] = {}
    for pair in pairs:
        splits = [(pair[:at], pair[at + 1 :]) for at, char in enumerate(pair) if char == "="]
        if not (found := [(old, new) for old, new in splits if name_key(old) in known]):
            raise ParameterError(
                f"{pair!r} is not NAME=CLASS with one of the dataset's names: "
                f"{listing(dataset.classes, 30)}",
                code="unknown_class",
            )
        asked[known[name_key(found[0][0])]] = check_name(found[0][1])
    spellings: dict[str, str] = {}
    new = {
        n: spellings.setdefault(name_key(asked.get(n, n)), asked.get(n, n)) for n in known.values()
    }
    pixels: Counter[str] = Counter()
    for name, count in dataset.pixels.items():
        pixels[new[name]] += count
    return replace(
        dataset,
        classes=tuple(spellings.values()),
        samples=tuple(_renamed(sample, new) for sample in dataset.samples),
        tag_only=frozenset(new[name] for name in dataset.tag_only).difference(pixels),
        pixels=pixels,
    )


def _renamed(sample: Sample, new: Mapping[str, str]) -> Sample:
    masks, instances = sample.read_masks, sample.read_instances

    def read_masks() -> Masks:
        assert masks is not None
        drawn = masks()
        merged: dict[str, Bools] = {}
        for name, mask in drawn.by_class.items():
            merged[new[name]] = merged[new[name]] | mask if new[name] in merged else mask
        return Masks(merged, drawn.void)

    present = frozenset(new[name] for name in sample.present)
    return Sample(
        sample.image,
        present,
        masks and read_masks,
        frozenset(new[name] for name in sample.unknown) - present,
        instances and (lambda: [replace(one, label=new[one.label]) for one in instances()]),
        tuple(replace(box, label=new[box.label]) for box in sample.boxes),
    )
