"""Opening every image and drawing every label once, to find faults before training starts."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image
from tqdm import tqdm

from everseg_core.arrays import Bools
from everseg_core.errors import Error, UnreadableError
from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Photo, Size, read_file, upright
from everseg_core.options import Reading
from everseg_datasets.model import Box, Dataset, Instance, Masks, Sample
from everseg_datasets.source import Draft, Entry, Labels, Plane, Source

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each thread holds one image and its masks, so this bounds memory too.
_THREADS = min(4, os.cpu_count() or 1)
_BATCH = 256


@dataclass
class _Findings:
    digest: bytes = b""
    read_masks: Callable[[], Masks] | None = None
    read_instances: Callable[[], Sequence[Instance]] | None = None
    pixels: Mapping[str, int] = field(default_factory=dict)
    boxes: tuple[Box, ...] = ()
    unknown: frozenset[str] = frozenset()
    faults: list[tuple[Path, str]] = field(default_factory=list)
    notes: list[tuple[str, Path, str | None]] = field(default_factory=list)


def in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], title: str
) -> Iterator[Result]:
    """`map` on threads, with a progress bar. Threads help because codecs release the GIL."""
    bar = tqdm(desc=title, total=len(items), unit="file", disable=None, leave=False, delay=0.5)
    with ThreadPoolExecutor(_THREADS) as pool, bar:
        for start in range(0, len(items), _BATCH):
            for result in pool.map(work, items[start : start + _BATCH]):
                bar.update()
                yield result


def check(draft: Draft, source: Source, reading: Reading, *, skip_bad: bool) -> Dataset:
    report = source.report
    # Splits may overlap, as train and trainval do.
    entries = sorted({e.image: e for e in draft.entries}.values(), key=lambda e: e.image.parts)
    sound: list[tuple[Entry, _Findings]] = []
    pixels: Counter[str] = Counter()
    examined = in_parallel(partial(_examine, reading=reading), entries, "checking")
    for entry, found in zip(entries, examined, strict=True):
        for file, cause in found.faults:
            report.fault(file, cause)
        for message, file, part in found.notes:
            report.warn(message, f"{report.show(file)} ({part})" if part else file)
        if not found.faults:
            sound.append((entry, found))
            pixels.update(found.pixels)
    if not skip_bad or not sound:
        report.refuse_faults(skippable=bool(sound))
    if not sound:
        raise UnreadableError("; ".join(["no labelled images were found", *report.warnings()]))

    for one, other in _relabelled(sound):
        pair = f"{report.show(one)} and {report.show(other)}"
        report.warn("one photo is here twice, with different labels; --add keeps only one", pair)

    tag_only = frozenset(tag for entry, _ in sound for tag in entry.tags).difference(pixels)
    for name in source.classes:
        if name not in pixels and name not in tag_only and not draft.has_good_parts:
            report.warn("classes with no pixels or tags here", name)
    samples = []
    for entry, found in sound:
        present = (entry.tags & tag_only).union(found.pixels)
        # A class that is tagged here but has masks only elsewhere is unknown in this image.
        unknown = entry.unknown | ((entry.tags | found.unknown) - present)
        masks, instances = (found.read_masks, found.read_instances) if pixels else (None, None)
        samples.append(Sample(entry.image, present, masks, unknown, instances, found.boxes))
    return Dataset(
        draft.format,
        source.split,
        source.classes,
        tuple(samples),
        tag_only,
        dict(pixels),
        report.warnings(),
        source.splits,
        {entry.image: draft.notes[entry.image] for entry, _ in sound if draft.notes},
        draft.has_good_parts,
    )


def _relabelled(sound: Sequence[tuple[Entry, _Findings]]) -> Iterator[tuple[Path, Path]]:
    """Yield pairs of identical image files whose labels differ."""

    def labels(entry: Entry, found: _Findings) -> object:
        masks = found.read_masks().by_class if found.read_masks else {}
        return entry.tags, found.boxes, {name: Rle.encode(mask) for name, mask in masks.items()}

    firsts: dict[bytes, tuple[Entry, _Findings]] = {}
    for one in sound:
        first = firsts.setdefault(one[1].digest, one)
        if first is not one and labels(*first) != labels(*one):
            yield first[0].image, one[0].image


def _examine(entry: Entry, reading: Reading) -> _Findings:
    found = _Findings()
    file = entry.image
    try:
        photo = Photo.from_bytes(read_file(entry.image)).read_as(reading)
        photo.verify()
        found.digest = hashlib.sha256(photo.data).digest()
        if photo.pages > 1:
            note = "only the first page of a stack is read; save each page as a file"
            found.notes.append((note, entry.image, f"{photo.pages} pages"))
        if entry.labels is not None:
            file = entry.labels.file
            _examine_labels(entry, entry.labels, photo, found)
    except Error as error:
        found.faults.append((file, str(error)))
    except OSError as error:
        found.faults.append((file, str(error.strerror)))
    return found


def _examine_labels(entry: Entry, labels: Labels, photo: Photo, found: _Findings) -> None:
    declared = labels.size()
    if declared is None or declared == photo.size:
        frame = _Frame(labels, photo.size, 1)
    elif photo.orientation >= 5 and declared[::-1] == photo.size:
        frame = _Frame(labels, declared, photo.orientation)
    elif entry.needs_fit:
        raise UnreadableError(
            f"the labels are {declared.width}x{declared.height}, "
            f"but the image {entry.image.name} is {photo.size.width}x{photo.size.height}"
        )
    else:
        found.notes.append(
            ("boxes made for an image of another size count only as tags", labels.file, None)
        )
        return
    drawn = labels.draw(frame.size)
    found.read_masks = frame.masks
    found.read_instances = frame.instances if labels.has_instances else None
    found.pixels, found.unknown = drawn.pixels, drawn.unknown
    found.boxes = tuple(map(frame.turn_box, drawn.boxes))
    found.notes += [(message, labels.file, part) for message, part in drawn.notes]
    sideways = photo.orientation >= 5 and frame.size.width != frame.size.height
    if declared and photo.orientation != 1 and not sideways:
        note = "labels are taken to fit the upright (EXIF-rotated) image"
        found.notes.append((note, entry.image, None))


@dataclass(frozen=True)
class _Frame:
    """Labels, the size to draw them at, and the EXIF orientation that makes the result upright."""

    labels: Labels
    size: Size
    orientation: int
    """1, or one of 5 to 8, which swap width and height."""

    def masks(self) -> Masks:
        drawn = self.labels.draw(self.size)
        planes = {name: partial(self._turned, plane) for name, plane in drawn.planes.items()}
        return Masks(_Planes(planes), None if drawn.void is None else self._turned(drawn.void))

    def instances(self) -> Sequence[Instance]:
        instances = self.labels.instances(self.size)
        if self.orientation == 1:
            return instances
        return [replace(one, mask=Rle.encode(self._turned(one.mask.decode))) for one in instances]

    def turn_box(self, box: Box) -> Box:
        if self.orientation == 1:
            return box
        x = self.size.height - box.y - box.height if self.orientation in {6, 7} else box.y
        y = self.size.width - box.x - box.width if self.orientation in {7, 8} else box.x
        return Box(box.label, x, y, box.height, box.width)

    def _turned(self, plane: Plane) -> Bools:
        if self.orientation == 1:
            return plane()
        return np.asarray(upright(Image.fromarray(plane()), self.orientation).convert("L")) > 0


class _Planes(Mapping[str, Bools]):
    def __init__(self, planes: Mapping[str, Plane]) -> None:
        self._planes = planes

    def __getitem__(self, name: str) -> Bools:
        return self._planes[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._planes

    def __iter__(self) -> Iterator[str]:
        return iter(self._planes)

    def __len__(self) -> int:
        return len(self._planes)
