"""Opens every image and draws every label once, so that no fault waits for training to find it."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image
from tqdm import tqdm

from everseg_cascade.arrays import Bools
from everseg_cascade.errors import Error, UnreadableError
from everseg_cascade.images.photo import Photo, Size, read_file, upright
from everseg_datasets.model import Dataset, Masks, Sample
from everseg_datasets.source import Draft, Entry, Labels, Source

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each thread holds one image and its masks, so this bounds memory too.
_THREADS = min(4, os.cpu_count() or 1)
_BATCH = 256


@dataclass
class _Findings:
    read_masks: Callable[[], Masks] | None = None
    pixels: dict[str, int] = field(default_factory=dict)
    faults: list[tuple[Path, str]] = field(default_factory=list)
    ambiguous_turn: bool = False


def in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], title: str
) -> Iterator[Result]:
    """`map` on threads, since codecs release the interpreter lock, with a progress bar."""
    bar = tqdm(desc=title, total=len(items), unit="file", disable=None, leave=False, delay=0.5)
    with ThreadPoolExecutor(_THREADS) as pool, bar:
        for start in range(0, len(items), _BATCH):
            for result in pool.map(work, items[start : start + _BATCH]):
                bar.update()
                yield result


def check(draft: Draft, source: Source, *, skip_bad: bool) -> Dataset:
    report = source.report
    # Splits may overlap, as train and trainval do.
    entries = sorted({e.image: e for e in draft.entries}.values(), key=lambda e: e.image.parts)
    sound: list[tuple[Entry, _Findings]] = []
    pixels: Counter[str] = Counter()
    for entry, found in zip(entries, in_parallel(_examine, entries, "checking"), strict=True):
        for file, cause in found.faults:
            report.fault(file, cause)
        if found.ambiguous_turn:
            report.warn("labels are taken to fit the upright (EXIF-rotated) image", entry.image)
        if not found.faults:
            sound.append((entry, found))
            pixels.update(found.pixels)
    if not skip_bad or not sound:
        report.refuse_faults(skippable=bool(sound))
    if not sound:
        raise UnreadableError("; ".join(["no labelled images were found", *report.warnings()]))

    tag_only = frozenset(tag for entry, _ in sound for tag in entry.tags).difference(pixels)
    for name in source.classes:
        if name not in pixels and name not in tag_only:
            report.warn("classes with no pixels or tags here", name)
    samples = []
    for entry, found in sound:
        present = (entry.tags & tag_only).union(found.pixels)
        # A class that is tagged here but drawn only elsewhere is neither example nor negative.
        unknown = entry.unknown | (entry.tags - present)
        samples.append(Sample(entry.image, present, found.read_masks if pixels else None, unknown))
    return Dataset(
        draft.format,
        source.split,
        source.classes,
        tuple(samples),
        tag_only,
        dict(pixels),
        report.warnings(),
    )


def _examine(entry: Entry) -> _Findings:
    found = _Findings()
    file = entry.image
    try:
        photo = Photo.from_bytes(read_file(entry.image))
        photo.verify()
        if entry.labels is not None:
            file = entry.labels.file
            declared = entry.labels.size()
            size, orientation = _frame(declared, photo, entry.image)
            found.read_masks = partial(_draw_upright, entry.labels, size, orientation)
            drawn = entry.labels.draw(size).by_class
            found.pixels = {name: int(np.count_nonzero(mask)) for name, mask in drawn.items()}
            sideways = photo.orientation >= 5 and size.width != size.height
            found.ambiguous_turn = bool(declared) and photo.orientation != 1 and not sideways
    except Error as error:
        found.faults.append((file, str(error)))
    except OSError as error:
        found.faults.append((file, str(error.strerror)))
    return found


def _frame(declared: Size | None, photo: Photo, image: Path) -> tuple[Size, int]:
    """The size to draw labels at, and the EXIF orientation that then makes them upright."""
    if declared is None or declared == photo.size:
        return photo.size, 1
    if photo.orientation >= 5 and declared[::-1] == photo.size:
        return declared, photo.orientation
    raise UnreadableError(
        f"the labels are {declared.width}x{declared.height}, "
        f"but the image {image.name} is {photo.size.width}x{photo.size.height}"
    )


def _draw_upright(labels: Labels, size: Size, orientation: int) -> Masks:
    masks = labels.draw(size)
    if orientation == 1:
        return masks

    def turn(mask: Bools) -> Bools:
        return np.asarray(upright(Image.fromarray(mask), orientation).convert("L")) > 0

    return Masks(
        {name: turn(mask) for name, mask in masks.by_class.items()},
        None if masks.void is None else turn(masks.void),
    )
