"""Masks from boxes, by the refiner."""

from collections import ChainMap, Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from everseg_cascade.networks.refiner import Decoders, Refiner
from everseg_cascade.networks.windows import Window
from everseg_cascade.objects.prompting import mask_candidates, window_for
from everseg_core.arrays import Bools
from everseg_core.masks.crops import Crop
from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Photo, Size
from everseg_core.options import PromptOptions
from everseg_datasets import Box, Dataset, Instance, Masks, Sample
from everseg_training.cache import derived_from
from everseg_training.progress import track_map

_MIN_FILL = 0.1
"""If a mask covers less of its box than this, it missed the object, and the box is used instead."""


def masks_from_boxes(dataset: Dataset, names: Collection[str], refiner: Refiner) -> Dataset:
    """The same dataset, with an instance in place of each box of these classes."""
    boxed = {box.label for sample in dataset.samples for box in sample.boxes}.intersection(names)
    if not boxed:
        warning = "--masks-from-boxes changed nothing: these classes have no boxes without masks"
        return replace(dataset, warnings=(*dataset.warnings, warning))
    pixels = Counter(dataset.pixels)

    def convert(sample: Sample) -> tuple[Sample, list[Instance]]:
        boxes = [box for box in sample.boxes if box.label in boxed]
        photo = Photo.from_path(sample.image)
        with derived_from(sample.image):
            made = _masks(boxes, Decoders(refiner, photo))
        # A photo that is only tagged with a boxed class gives no location, so mark it unknown.
        unplaced = (sample.present & boxed & dataset.tag_only) - {one.label for one in made}
        return _with_instances(sample, made, boxes, unplaced), made

    samples = []
    for sample, made in track_map(convert, dataset.samples, "Masks from boxes"):
        samples.append(sample)
        for one in made:
            pixels[one.label] += one.mask.area()
    return replace(
        dataset,
        samples=tuple(samples),
        tag_only=dataset.tag_only - boxed,
        pixels=pixels,
        warnings=tuple(w for w in dataset.warnings if "--masks-from-boxes" not in w),
    )


def _masks(boxes: Sequence[Box], decoders: Decoders) -> list[Instance]:
    """A mask for each box. Boxes are sorted by window, so that each window is encoded once."""

    def window(box: Box) -> Window:
        corners = np.array([(box.x, box.y), (box.x + box.width, box.y + box.height)])
        return window_for(corners.clip(0, decoders.size), decoders.size)

    masks = {box: _mask(box, decoders) for box in sorted(boxes, key=window)}
    return [Instance(box.label, mask) for box in boxes if (mask := masks[box])]


def box_mask(box: Box, size: Size) -> Rle:
    """Every pixel of a box that lies within the photo."""
    return Rle.from_crop(_filled(box, size), size)


def _mask(box: Box, decoders: Decoders) -> Rle | None:
    if not (inside := _filled(box, decoders.size)).area:
        return None
    [best, *_] = mask_candidates(PromptOptions(box=(box.x, box.y, box.width, box.height)), decoders)
    found = inside.intersection(best.crop())
    return Rle.from_crop(found if found.area >= _MIN_FILL * inside.area else inside, decoders.size)


def _filled(box: Box, size: Size) -> Crop:
    rows, columns = _span(box)
    shape = len(range(size.height)[rows]), len(range(size.width)[columns])
    return Crop(np.ones(shape, bool), min(columns.start, size.width), min(rows.start, size.height))


def _span(box: Box, margin: int = 0) -> tuple[slice, slice]:
    rows, columns = (
        slice(max(round(start) - margin, 0), max(round(start + length) + margin, 0))
        for start, length in ((box.y, box.height), (box.x, box.width))
    )
    return rows, columns


def _with_instances(
    sample: Sample, made: list[Instance], boxes: list[Box], unplaced: frozenset[str]
) -> Sample:
    def read_masks() -> Masks:
        drawn = sample.read_masks() if sample.read_masks else Masks({})
        masks: dict[str, Bools] = {}
        for label in labels:
            mask = Rle.union([one.mask for one in made if one.label == label]).decode()
            masks[label] = mask | drawn.by_class.get(label, False)
        void = None if drawn.void is None else drawn.void.copy()
        if void is not None:
            for box in boxes:
                void[_span(box, margin=1)] = False
        return Masks(ChainMap(masks, cast("dict[str, Bools]", drawn.by_class)), void)

    def read_instances() -> list[Instance]:
        return [*(sample.read_instances() if sample.read_instances else ()), *made]

    labels, done = {one.label for one in made}, set(boxes)
    has_instances = sample.read_instances or not (
        sample.read_masks and sample.read_masks().by_class
    )
    return Sample(
        sample.image,
        (sample.present | labels) - unplaced,
        read_masks,
        (sample.unknown - labels) | unplaced,
        read_instances if has_instances else None,
        tuple(box for box in sample.boxes if box not in done),
    )
