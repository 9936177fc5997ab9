"""Rasterising shapes, by the same rules for every vector format.

Shapes are drawn in order. A class's shape adds pixels to that class, and never hides another class.
A background shape cuts a hole in all earlier shapes, and an ignored shape makes its area void. A
box shows that its class is present, but not which pixels it has. A shape that covers no pixel is a
fault, unless it is just tiny or its class has other pixels. It never makes a negative.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path, PureWindowsPath

import cv2
import numpy as np

from everseg_core.arrays import Bools
from everseg_core.errors import ConflictError, TooLargeError, UnreadableError
from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Size, naming
from everseg_datasets.model import Box, Instance
from everseg_datasets.roles import Meaning, Role
from everseg_datasets.run_lengths import complement
from everseg_datasets.shapes import Polygon, Runs, Shape, area, intersection, union, union_to_mask
from everseg_datasets.source import Draft, Drawn, Entry, Source

MAX_SHAPES = 50_000
MAX_CUTS = 1_000
MAX_DATASET_SHAPES = 2_000_000
# An image's outlines may total `MIN_STEPS` plus its pixel count, up to `MAX_STEPS`.
MIN_STEPS = 200_000
MAX_STEPS = 10_000_000

BOXES_ALONE = (
    "classes with boxes alone are tag-only, unless `learn --masks-from-boxes` makes their masks"
)
_BOXES_TO_SCORE = "classes with boxes alone have no IoU, but `--instances` scores their boxes"


@dataclass(frozen=True, slots=True)
class Mark:
    """One annotation: the union of its `shapes`."""

    meaning: Meaning
    shapes: Sequence[Shape]
    title: str
    """The annotation's name in messages."""
    group: Hashable = None
    """Marks of the same class and group form one object. None means a separate object."""
    crowd: bool = False


@dataclass
class Drawing:
    """The annotations of one image."""

    image: Path
    file: Path
    declared: Size | None = None
    reference: str | None = None
    """The image's name in the label file."""
    marks: list[Mark] = field(default_factory=list)
    boxes: list[tuple[str, Polygon]] = field(default_factory=list)
    tags: set[str] = field(default_factory=set)
    unoutlined: list[Polygon] = field(default_factory=list)
    """Boxes of classes that have masks. They are void wherever no class is drawn."""
    has_instances = True

    def add(self, mark: Mark) -> None:
        self.marks.append(mark)
        check_count(len(self.marks))

    def add_box(self, meaning: Meaning, box: Polygon, title: str) -> None:
        if isinstance(meaning, str):
            self.boxes.append((meaning, box))
            check_count(len(self.boxes))
        else:
            self.add(Mark(meaning, [box], title))

    def tag(self, meaning: Meaning) -> None:
        if isinstance(meaning, str):
            self.tags.add(meaning)

    def absorb(self, other: "Drawing") -> None:
        """Merge in another file's or task's annotations of the same image."""
        if self.reference and other.reference:
            paths = (PureWindowsPath(one.reference or "").parts[::-1] for one in (self, other))
            if any(a != b for a, b in zip(*paths, strict=False)):
                raise ConflictError(
                    f"{self.reference!r} and {other.reference!r} are different images, but both "
                    f"match only {self.image.name}"
                )
        if self.declared and other.declared and self.declared != other.declared:
            raise UnreadableError(f"the image {self.image.name} is listed with two sizes")
        self.declared = self.declared or other.declared
        self.marks += other.marks
        self.boxes += other.boxes
        self.tags |= other.tags

    def size(self) -> Size | None:
        return self.declared

    def draw(self, size: Size) -> Drawn:
        drawn = self._rasterise(size)
        parts: dict[Meaning, list[Runs]] = defaultdict(list)
        for run, kept in _visible_groups(drawn):
            layers: dict[Meaning, list[Runs]] = defaultdict(list)
            for mark, rle in run:
                layers[mark.meaning].append(rle)
            for meaning, rles in layers.items():
                parts[meaning].append(_within(union(rles), kept))
        names = dict.fromkeys(m.meaning for m in self.marks if isinstance(m.meaning, str))
        masks = {name: union(parts[name]) for name in names}
        pixels = {name: count for name, rle in masks.items() if (count := area(rle))}

        notes = []
        visible = {mark.meaning for mark, rle in drawn if area(rle)}
        for mark, rle in drawn:
            if not area(rle):
                if (
                    mark.meaning in names
                    and mark.meaning not in visible
                    and not _is_tiny(mark, size)
                ):
                    raise UnreadableError(
                        f"{mark.title}: it covers no pixel of the {size.width}x{size.height} image"
                    )
                notes.append(("shapes that cover no pixel are left out", mark.title))
            elif mark.meaning in names and mark.meaning not in pixels:
                notes.append(("shapes are hidden by a later background or void one", mark.title))
        boxes = [_to_box(name, box, size) for name, box in self.boxes]
        if None in boxes:
            notes.append(("boxes that cover no pixel count only as tags", "a box"))
        void = parts[Role.VOID] + [box.rle(size) for box in self.unoutlined]
        return Drawn(
            {name: partial(union_to_mask, [masks[name]]) for name in pixels},
            pixels,
            partial(_void, void, list(masks.values())) if void else None,
            tuple(filter(None, boxes)),
            frozenset(names).difference(pixels),
            notes,
        )

    def instances(self, size: Size) -> list[Instance]:
        drawn = self._rasterise(size)
        visible = {
            id(mark): _within(rle, kept)
            for run, kept in _visible_groups(drawn)
            for mark, rle in run
        }
        objects: dict[tuple[str, Hashable], list[Mark]] = defaultdict(list)
        for mark in self.marks:
            if isinstance(mark.meaning, str) and area(visible[id(mark)]):
                objects[mark.meaning, object() if mark.group is None else mark.group].append(mark)
        return [
            Instance(
                name,
                Rle.model_validate(union([visible[id(mark)] for mark in marks])),
                any(mark.crowd for mark in marks),
            )
            for (name, _), marks in objects.items()
        ]

    def _rasterise(self, size: Size) -> list[tuple[Mark, Runs]]:
        self._check_cost(size)
        drawn = []
        for mark in self.marks:
            with naming(mark.title):
                if _looks_normalised(mark, size):
                    raise UnreadableError("its coordinates are fractions of the image, not pixels")
                drawn.append((mark, union([shape.rle(size) for shape in mark.shapes])))
        return drawn

    def _check_cost(self, size: Size) -> None:
        shapes = [(mark.title, shape) for mark in self.marks for shape in mark.shapes]
        shapes += [("a box", box) for box in self.unoutlined]
        check_count(len(shapes))
        if sum(isinstance(mark.meaning, Role) for mark in self.marks) > MAX_CUTS:
            raise TooLargeError(f"the limit is {MAX_CUTS:,} background and void shapes an image")
        limit = min(MIN_STEPS + size.width * size.height, MAX_STEPS)
        steps = 0.0
        for title, shape in shapes:
            steps += shape.steps(size)
            if not steps <= limit:
                raise TooLargeError(
                    f"{title}: the outlines reach far outside the image, or are too many; "
                    f"the limit for one of this size is {limit:,} pixels of outline"
                )


def check_count(shapes: int) -> None:
    if shapes > MAX_SHAPES:
        raise TooLargeError(f"the limit is {MAX_SHAPES:,} shapes an image")


def drawings_to_draft(format: str, drawings: Iterable[Drawing], source: Source) -> Draft:
    report = source.report
    merged: dict[Path, Drawing] = {}
    clashing = set()
    total = 0
    for drawing in drawings:
        total += len(drawing.marks) + len(drawing.boxes)
        if total > MAX_DATASET_SHAPES:
            raise TooLargeError(f"the dataset is over the limit of {MAX_DATASET_SHAPES:,} shapes")
        if any(_is_sliver(shape) for mark in drawing.marks for shape in mark.shapes):
            report.warn("polygons with fewer than three points are skipped, in", drawing.image)
        if merged.setdefault(drawing.image, drawing) is not drawing:
            try:
                merged[drawing.image].absorb(drawing)
            except (ConflictError, UnreadableError) as error:
                report.fault(drawing.file, error)
                clashing.add(drawing.image)

    sound = [drawing for image, drawing in merged.items() if image not in clashing]
    outlined = {m.meaning for d in sound for m in d.marks if not all(map(_is_sliver, m.shapes))}
    for drawing in sound:
        for name, box in drawing.boxes:
            drawing.tags.add(name)
            if name in outlined:
                # The box holds an object with no outline, so it must not be learned as background.
                drawing.unoutlined.append(box)
                where = f"{report.show(drawing.file)} ({name})"
                report.warn("boxes among polygons are left out, and what they cover is void", where)
            else:
                report.warn(_BOXES_TO_SCORE if source.purpose == "evaluate" else BOXES_ALONE, name)
    return Draft(format, [Entry(d.image, d, frozenset(d.tags)) for d in sound])


def _visible_groups(
    drawn: list[tuple[Mark, Runs]],
) -> Iterator[tuple[list[tuple[Mark, Runs]], Runs | None]]:
    """Yield groups of marks, topmost first, each with the area that later holes leave visible."""
    kept = None
    for cuts, run in groupby(reversed(drawn), lambda item: isinstance(item[0].meaning, Role)):
        if not cuts:
            yield list(run), kept
            continue
        for mark, rle in run:
            yield [(mark, rle)], kept
            kept = _within(complement(rle), kept)


def _within(rle: Runs, kept: Runs | None) -> Runs:
    return rle if kept is None else intersection(rle, kept)


def _void(void: list[Runs], masks: list[Runs]) -> Bools:
    return union_to_mask(void) & ~union_to_mask(masks) if masks else union_to_mask(void)


def _is_sliver(shape: Shape) -> bool:
    return isinstance(shape, Polygon) and len(shape.points) < 3


def _looks_normalised(mark: Mark, size: Size) -> bool:
    """Whether a mark lies within the first pixel, a sign of normalised coordinates."""
    return min(size) > 2 and all(
        isinstance(shape, Polygon)
        and not (shape.relative or _is_sliver(shape))
        and bool(np.abs(shape.points).max() < 1.05 and (shape.points % 1).any())
        for shape in mark.shapes
    )


def _is_tiny(mark: Mark, size: Size) -> bool:
    """Whether a mark is a stray click, or a real outline that falls between pixel centres."""

    def tiny(shape: Shape) -> bool:
        if not isinstance(shape, Polygon):
            return False
        points = shape.in_pixels(size)
        inside = bool(((points >= 0) & (points <= size)).all())
        return _is_sliver(shape) or (inside and cv2.contourArea(points.astype(np.float32)) > 1e-3)

    return all(map(tiny, mark.shapes))


def _to_box(name: str, box: Polygon, size: Size) -> Box | None:
    points = np.clip(box.in_pixels(size), 0, size)
    (x, y), (width, height) = points.min(0).tolist(), np.ptp(points, axis=0).tolist()
    return Box(name, x, y, width, height) if min(width, height) > 0 and points.max() > 1 else None
