"""What the vector formats share: the shapes and boxes of each image become masks and tags."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from everseg_cascade.arrays import Bools
from everseg_cascade.errors import UnreadableError
from everseg_cascade.images.photo import Size
from everseg_datasets.mask_files import Meaning, Role
from everseg_datasets.model import Masks
from everseg_datasets.shapes import Points, Polygon, Rle, Shape, union_to_mask
from everseg_datasets.source import Draft, Entry, Source

BOXES_ALONE = "classes with boxes alone are tag-only, and get no masks"


@dataclass
class Drawing:
    """What was drawn on one image. A later shape never hides an earlier one, but for `erase`."""

    image: Path
    file: Path
    declared: Size | None = None
    shapes: list[tuple[str, Shape]] = field(default_factory=list)
    boxes: list[tuple[str, Shape]] = field(default_factory=list)
    tags: set[str] = field(default_factory=set)
    void: list[Shape] = field(default_factory=list)
    erasures: list[tuple[int, Shape]] = field(default_factory=list)
    """Each with the number of shapes that were drawn before it."""
    slivers: list[Meaning] = field(default_factory=list)
    """The classes of polygons with too few points to draw."""

    def add(self, name: Meaning, shape: Shape) -> None:
        if isinstance(name, str):
            self.shapes.append((name, shape))
        elif name is Role.VOID:
            self.void.append(shape)

    def add_polygon(self, name: Meaning, points: Points, *, relative: bool = False) -> None:
        if len(points) >= 3:
            self.add(name, Polygon(points, relative))
        else:
            self.slivers.append(name)

    def add_box(self, name: Meaning, shape: Shape) -> None:
        if isinstance(name, str):
            self.boxes.append((name, shape))

    def erase(self, shape: Shape) -> None:
        self.erasures.append((len(self.shapes), shape))

    def size(self) -> Size | None:
        return self.declared

    def draw(self, size: Size) -> Masks:
        masks: dict[str, Bools] = {}
        start = 0
        for stop, eraser in [*self.erasures, (len(self.shapes), None)]:
            by_class: dict[str, list[Rle]] = {}
            for name, shape in self.shapes[start:stop]:
                by_class.setdefault(name, []).append(shape.rle(size))
            for name, rles in by_class.items():
                drawn = union_to_mask(rles)
                masks[name] = masks[name] | drawn if name in masks else drawn
            if eraser is not None:
                kept = ~union_to_mask([eraser.rle(size)])
                masks = {name: mask & kept for name, mask in masks.items()}
            start = stop
        masks = {name: mask for name, mask in masks.items() if mask.any()}
        if not self.void:
            return Masks(masks)
        void = union_to_mask([shape.rle(size) for shape in self.void])
        for mask in masks.values():
            void &= ~mask
        return Masks(masks, void)

    def absorb(self, other: "Drawing") -> None:
        """Add what another file, or another task, says of the same image."""
        if self.declared and other.declared and self.declared != other.declared:
            raise UnreadableError(f"the image {self.image.name} is listed with two sizes")
        self.declared = self.declared or other.declared
        self.erasures += [(len(self.shapes) + count, shape) for count, shape in other.erasures]
        self.shapes += other.shapes
        self.boxes += other.boxes
        self.tags |= other.tags
        self.slivers += other.slivers
        self.void += other.void


def drawings_to_draft(format: str, drawings: Iterable[Drawing], source: Source) -> Draft:
    report = source.report
    merged: dict[Path, Drawing] = {}
    for drawing in drawings:
        if drawing.slivers:
            report.warn("polygons of under three points are skipped, on", drawing.image)
        if merged.setdefault(drawing.image, drawing) is not drawing:
            with report.gathering(drawing.file):
                merged[drawing.image].absorb(drawing)

    outlined = {name for drawing in merged.values() for name, _ in drawing.shapes}
    entries = []
    for drawing in merged.values():
        drawing.tags |= outlined.intersection(drawing.slivers)
        for name, box in drawing.boxes:
            drawing.tags.add(name)
            if name in outlined:
                # Somewhere in the box is an object with no outline: it must not teach "background".
                drawing.void.append(box)
                where = f"{report.show(drawing.file)} ({name})"
                report.warn("boxes among polygons are left out, and what they cover is void", where)
            else:
                report.warn(BOXES_ALONE, name)
        entries.append(Entry(drawing.image, drawing, frozenset(drawing.tags)))
    return Draft(format, entries)
