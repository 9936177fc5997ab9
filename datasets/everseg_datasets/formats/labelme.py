"""LabelMe, and the tools that copy it: a JSON file an image, drawn by each shape's type."""

import base64
import binascii
import hashlib
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from pydantic import BaseModel, ConfigDict, Field

from everseg_cascade.arrays import Bools
from everseg_cascade.errors import Error, UnreadableError
from everseg_cascade.images.photo import Photo, Size
from everseg_datasets.drawing import Drawing, drawings_to_draft
from everseg_datasets.mask_files import Role, role_named
from everseg_datasets.shapes import (
    MAX_OUTLINE_PIXELS,
    Points,
    Polygon,
    Raster,
    Shape,
    ellipse,
    rectangle,
    to_points,
)
from everseg_datasets.source import Draft, Source
from everseg_datasets.text import parse, read_json

# As LabelMe's own converters draw them.
LINE_WIDTH = 10
POINT_RADIUS = 5


class _Shape(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    mask: str | None = None


class _Document(BaseModel):
    shapes: list[_Shape]
    flags: dict[str, bool] | None = None
    path: str | None = Field(None, alias="imagePath")
    data: str | None = Field(None, alias="imageData")
    width: int | None = Field(None, alias="imageWidth")
    height: int | None = Field(None, alias="imageHeight")


def read(source: Source) -> Draft | None:
    files = source.documents("shapes")
    if not files:
        return None
    drawings = []
    chosen = source.choose(files, source.split_of)
    for file in chosen:
        with source.report.gathering(file):
            drawings.append(_read_file(source, file))
    if source.file is None:
        folders = {drawing.image.parent for drawing in drawings}
        labelled = {drawing.image.stem for drawing in drawings} | {file.stem for file in files}
        for image in source.tree.images:
            if image.parent in folders and image.stem not in labelled:
                source.report.warn("images with no JSON file are left out", image)
    return drawings_to_draft("labelme", drawings, source)


def _read_file(source: Source, file: Path) -> Drawing:
    document = parse(_Document, read_json(file))
    size = Size(document.width, document.height) if document.width and document.height else None
    drawing = Drawing(_find_image(source, file, document), file, size)
    for flag, raised in (document.flags or {}).items():
        if raised and not role_named(flag):
            drawing.tags.add(source.declare(flag))
    for shape in document.shapes:
        name = role_named(shape.label) or source.declare(shape.label)
        points = to_points(shape.points)
        if shape.shape_type in {None, "polygon"} and len(points) < 3:
            drawing.add_polygon(name, points)
        elif name is Role.BACKGROUND:  # LabelMe's way to cut a hole.
            drawing.erase(_to_shape(shape, points))
        else:
            drawing.add(name, _to_shape(shape, points))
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
    embedded.write_bytes(_from_base64(document.data))
    return embedded


def _to_shape(shape: _Shape, points: Points) -> Shape:
    if len(points) and np.abs(points).max() > MAX_OUTLINE_PIXELS:
        raise UnreadableError("a shape reaches far outside the image")
    match shape.shape_type or "polygon", len(points):
        case ("polygon", _) | ("rotation" | "oriented_rectangle", 4):
            return Polygon(points)
        case "rectangle", 2 | 4:
            return Polygon(rectangle(points))
        case "circle", 2:
            return Polygon(ellipse(points[0], np.full(2, np.hypot(*(points[1] - points[0])))))
        case "point", 1:
            return Polygon(ellipse(points[0], np.full(2, POINT_RADIUS)))
        case "line" | "linestrip", count if count >= 2:
            return Raster(partial(_draw_line, points))
        case "mask", 2 if shape.mask:
            return Raster(partial(_paste_mask, _from_base64(shape.mask), points))
        case kind, count:
            raise UnreadableError(f"{shape.label!r}: cannot draw a {kind} of {count} points")


def _draw_line(points: Points, size: Size) -> Bools:
    canvas = Image.new("L", size)
    ImageDraw.Draw(canvas).line(points.ravel().tolist(), fill=1, width=LINE_WIDTH)
    return np.asarray(canvas) > 0


def _paste_mask(png: bytes, corners: Points, size: Size) -> Bools:
    canvas = Image.new("L", size)
    left, top = map(int, corners.min(0))
    canvas.paste(Photo.from_bytes(png).decode_raw().convert("L"), (left, top))
    return np.asarray(canvas) > 0


def _from_base64(text: str) -> bytes:
    try:
        return base64.b64decode(text)
    except (binascii.Error, ValueError) as error:
        raise UnreadableError("an embedded image is not valid base64") from error
