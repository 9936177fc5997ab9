"""CVAT's own XML, "CVAT for images": polygons, masks, ellipses, lines, points, boxes and tags."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from pydantic import BaseModel, FiniteFloat, PositiveInt

from everseg_core.arrays import Bools, Points
from everseg_core.errors import UnreadableError
from everseg_core.media.photo import DEFAULT_LIMITS, Size, naming
from everseg_datasets.documents import parse, read_xml, xml_root
from everseg_datasets.drawing import Drawing, Mark, check_count, drawings_to_draft
from everseg_datasets.run_lengths import rows_to_mask
from everseg_datasets.shapes import (
    Line,
    Polygon,
    Raster,
    Shape,
    dots,
    ellipse,
    rectangle,
    to_points,
    turned,
)
from everseg_datasets.source import Draft, Source
from everseg_datasets.splits import UNSPLIT, split_in


class _Image(BaseModel):
    name: str
    width: PositiveInt
    height: PositiveInt


class _Shape(BaseModel):
    label: str
    z_order: int = 0
    group_id: int = 0
    rotation: FiniteFloat = 0


class _Mask(BaseModel):
    rle: str
    left: int
    top: int
    width: PositiveInt
    height: PositiveInt


def read(source: Source) -> Draft | None:
    files = [file for file in source.candidates(".xml") if xml_root(file) == "annotations"]
    if not files:
        return None
    source.claim(files)
    images = []
    for file in files:
        with source.report.requiring(file):
            root = read_xml(file)
            if root.find("track") is not None:
                raise UnreadableError("this is CVAT for video; export it as 'CVAT for images'")
            for name in root.iterfind("meta/*/labels/label/name"):
                source.meaning(name.text or "")
        split = split_in([*source.tree.folders_of(file), file.stem])
        for image in root.iterfind("image"):
            subset = image.get("subset") or UNSPLIT
            images.append((file, image, split if subset == UNSPLIT else subset))

    def drawings() -> Iterator[Drawing]:
        for file, image, split in source.choose(images, lambda item: item[2]):
            with source.report.gathering(file):
                yield _read_image(source, file, image, split)

    return drawings_to_draft("cvat", drawings(), source)


def _read_image(source: Source, file: Path, element: Element, split: str) -> Drawing:
    image = parse(_Image, element.attrib)
    near = [file.parent / "images" / split, file.parent / "images", file.parent]
    found = source.tree.find_image(image.name, near)
    drawing = Drawing(found, file, Size(image.width, image.height), image.name)
    shapes = []
    for number, child in enumerate(element, 1):
        with naming(title := f"shape {number} ({child.tag}) of {image.name}"):
            shapes.append((parse(_Shape, child.attrib), child, title))
    for shape, child, title in sorted(shapes, key=lambda item: item[0].z_order):
        with naming(title):
            meaning = source.meaning(shape.label)
            if child.tag == "tag":
                drawing.tag(meaning)
            elif child.tag == "box":
                corners = _numbers(child, "xtl", "ytl", "xbr", "ybr")
                outline = turned(rectangle(corners), corners.mean(0), shape.rotation)
                drawing.add_box(meaning, Polygon(outline), title)
            else:
                drawing.add(Mark(meaning, _to_shapes(child, shape), title, shape.group_id or None))
    return drawing


def _to_shapes(element: Element, shape: _Shape) -> list[Shape]:
    if element.tag == "ellipse":
        centre, radii = _numbers(element, "cx", "cy", "rx", "ry")
        return [Polygon(turned(ellipse(centre, radii), centre, shape.rotation))]
    if element.tag == "mask":
        mask = parse(_Mask, element.attrib)
        size = Size(mask.width, mask.height)
        runs = re.split(r"\s*,\s*", mask.rle.strip())
        pixels = mask.width * mask.height
        if pixels > DEFAULT_LIMITS.max_pixels or not all(
            r.isdecimal() and len(r) < 12 for r in runs
        ):
            raise UnreadableError("its RLE is malformed")
        paint = partial(_paint, list(map(int, runs)), size)
        return [Raster(paint, (mask.left, mask.top), pixels)]
    if element.tag not in {"polygon", "polyline", "points"}:
        raise UnreadableError(f"cannot draw a {element.tag}")
    points = to_points(re.split("[,;]", element.get("points", "")))
    if element.tag == "points":
        check_count(len(points))
        return dots(points)
    return [Polygon(points) if element.tag == "polygon" else Line(points)]


def _paint(runs: list[int], patch: Size, _: Size) -> Bools:
    return rows_to_mask(runs, patch)


def _numbers(element: Element, *names: str) -> Points:
    return to_points([element.get(name, "") for name in names])
