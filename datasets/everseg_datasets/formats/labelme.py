"""LabelMe and compatible tools: one JSON file an image."""

import hashlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from everseg_core.arrays import Bools
from everseg_core.errors import Error, UnreadableError
from everseg_core.media.photo import Photo, Size
from everseg_datasets.documents import parse, read_json
from everseg_datasets.drawing import Drawing, Mark, check_count, drawings_to_draft
from everseg_datasets.shapes import (
    Line,
    Polygon,
    Raster,
    Shape,
    dots,
    ellipse,
    from_base64,
    rectangle,
    to_points,
)
from everseg_datasets.source import Draft, Source


class _Shape(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    label: str
    points: list[tuple[float, float]] = Field(fail_fast=True)
    group_id: int | str | None = None
    shape_type: str | None = None
    mask: str | None = None


class _Document(BaseModel):
    shapes: list[_Shape] = Field(fail_fast=True)
    flags: dict[str, bool] | None = None
    path: str | None = Field(None, alias="imagePath")
    data: str | None = Field(None, alias="imageData")
    width: int | None = Field(None, alias="imageWidth")
    height: int | None = Field(None, alias="imageHeight")


def read(source: Source) -> Draft | None:
    files = source.documents("shapes")
    if not files:
        return None
    source.claim(files)

    def drawings() -> Iterator[Drawing]:
        for file in source.choose(files, source.split_of):
            with source.report.gathering(file):
                yield _read_file(source, file)

    draft = drawings_to_draft("labelme", drawings(), source)
    if source.file is None:
        folders = {entry.image.parent for entry in draft.entries}
        labelled = {entry.image.stem for entry in draft.entries} | {file.stem for file in files}
        for image in source.tree.images:
            if image.parent in folders and image.stem not in labelled:
                source.report.warn("images with no JSON file are left out", image)
    return draft


def _read_file(source: Source, file: Path) -> Drawing:
    document = parse(_Document, read_json(file))
    size = Size(document.width, document.height) if document.width and document.height else None
    drawing = Drawing(_find_image(source, file, document), file, size)
    for flag, raised in (document.flags or {}).items():
        if raised:
            drawing.tag(source.meaning(flag))
    for number, shape in enumerate(document.shapes, 1):
        title = f"shape {number} ({shape.label})"
        group = None if shape.group_id is None else (file, shape.group_id)
        drawing.add(Mark(source.meaning(shape.label), _to_shapes(shape), title, group))
    return drawing


def _find_image(source: Source, file: Path, document: _Document) -> Path:
    # Renaming a pair of files leaves `imagePath` stale, and it may then name another image.
    if beside := source.tree.images_like(file):
        return next((i for i in beside if (document.path or "").endswith(i.name)), beside[0])
    try:
        return source.tree.find_image(document.path or file.stem, [file.parent])
    except Error:
        if not document.data:
            raise
    folder = source.scratch / hashlib.sha256(bytes(file)).hexdigest()[:16]
    folder.mkdir()
    embedded = folder / f"{file.stem}.png"
    embedded.write_bytes(from_base64(document.data))
    return embedded


def _to_shapes(shape: _Shape) -> list[Shape]:
    points = to_points(shape.points)
    match shape.shape_type or "polygon", len(points):
        case ("polygon", _) | ("rotation" | "oriented_rectangle" | "quadrilateral", 4):
            return [Polygon(points)]
        case "rectangle", 2 | 4:
            return [Polygon(rectangle(points))]
        case "circle", 2:
            return [Polygon(ellipse(points[0], np.full(2, np.hypot(*(points[1] - points[0])))))]
        case "point" | "points", count if count:
            check_count(count)
            return dots(points)
        case "line" | "linestrip", count if count >= 2:
            return [Line(points)]
        case "mask", 2 | 4 if shape.mask:
            patch = Photo.from_bytes(from_base64(shape.mask))
            left, top = map(int, points.min(0))
            return [
                Raster(partial(_paint, patch), (left, top), patch.size.width * patch.size.height)
            ]
        case kind, count:
            raise UnreadableError(f"{shape.label!r}: cannot draw a {kind} of {count} points")


def _paint(patch: Photo, _: Size) -> Bools:
    return np.asarray(patch.decode_raw().convert("L")) > 0
