"""Label Studio's JSON export: polygons, vectors, brushes, bitmasks, ellipses, boxes, choices."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any
from urllib.parse import unquote

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from everseg_core.arrays import Bools, Points
from everseg_core.errors import ConflictError, Error, NotFoundError, UnreadableError
from everseg_core.media.photo import Photo, Size
from everseg_core.names import name_key
from everseg_datasets.accounting import head
from everseg_datasets.documents import json_items, parse, read_json
from everseg_datasets.drawing import Drawing, Mark, drawings_to_draft
from everseg_datasets.report import listing
from everseg_datasets.roles import Meaning
from everseg_datasets.run_lengths import brush_to_mask
from everseg_datasets.shapes import (
    Line,
    Polygon,
    Raster,
    Shape,
    ellipse,
    from_base64,
    rectangle,
    to_points,
    turned,
)
from everseg_datasets.source import Draft, Source
from everseg_datasets.splits import split_in
from everseg_datasets.tree import is_image

_OUTLINE_KEYS = frozenset(["points", "rle", "radiusX", "vertices", "imageDataURL"])
_CURVE = np.linspace(0, 1, 16, endpoint=False)[:, None]
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


class _Point(BaseModel):
    x: FiniteFloat
    y: FiniteFloat


class _Vertex(_Point):
    before: _Point | None = Field(None, alias="controlPoint1")
    after: _Point | None = Field(None, alias="controlPoint2")


class _Geometry(BaseModel):
    """A region's geometry, in percent of the image's size."""

    points: list[tuple[float, float]] = Field([], fail_fast=True)
    vertices: list[_Vertex] = Field([], fail_fast=True)
    closed: bool = False
    rle: list[Annotated[int, Field(ge=0, le=255)]] = Field([], fail_fast=True)
    bitmask: str = Field("", alias="imageDataURL")
    x: FiniteFloat = 0
    y: FiniteFloat = 0
    width: FiniteFloat = 0
    height: FiniteFloat = 0
    radius_x: FiniteFloat = Field(0, alias="radiusX")
    radius_y: FiniteFloat = Field(0, alias="radiusY")
    rotation: FiniteFloat = 0


class _Result(BaseModel):
    id: str | int | None = None
    type: str
    value: dict[str, Any] = {}
    original_width: int | None = None
    original_height: int | None = None


class _Annotation(BaseModel):
    result: list[_Result] = Field(fail_fast=True)
    was_cancelled: bool = False
    ground_truth: bool = False
    updated_at: str | None = None


class _Task(BaseModel):
    data: dict[str, Any]
    annotations: list[_Annotation] = Field([], fail_fast=True)


def read(source: Source) -> Draft | None:
    files = source.documents("data", "annotations")
    if not files:
        return None
    source.claim(files)
    uploads = defaultdict(list)
    for image in source.tree.images:
        uploads[_as_uploaded(image.stem)].append(image)

    def drawings() -> Iterator[Drawing | None]:
        for file in source.choose(files, lambda f: split_in([*source.tree.folders_of(f), f.stem])):
            with source.report.gathering(file):
                for number, task in enumerate(_tasks(file), 1):
                    title = f"task {task.get('id', number) if isinstance(task, dict) else number}"
                    try:
                        yield _read_task(source, file, parse(_Task, task), title, uploads)
                    except Error as error:
                        source.report.fault(file, f"{title}: {error}")

    return drawings_to_draft("label-studio", filter(None, drawings()), source)


def _tasks(file: Path) -> Iterator[Any]:
    if head(file).lstrip("\ufeff\ufffd \t\r\n").startswith("["):
        return (task for _, task in json_items(file))
    return iter([read_json(file)])


def _read_task(
    source: Source, file: Path, task: _Task, title: str, uploads: Mapping[str, list[Path]]
) -> Drawing | None:
    reference = _image_reference(task)
    finished = [annotation for annotation in task.annotations if not annotation.was_cancelled]
    if not finished:
        source.report.warn("tasks with no annotation are left out", PureWindowsPath(reference).name)
        return None
    drawing = Drawing(_find_image(source, file, reference, uploads), file, reference=reference)
    if len(finished) > 1:
        message = (
            "some images have several annotations, so the ground truth or else the latest is used"
        )
        source.report.warn(message, drawing.image)
    chosen = max(reversed(finished), key=lambda one: (one.ground_truth, one.updated_at or ""))

    # A separate <Labels> control puts a region's shape and its names in two results of one id.
    regions: dict[object, list[_Result]] = {}
    for result in chosen.result:
        regions.setdefault(result.id or object(), []).append(result)
    for number, results in enumerate(regions.values(), 1):
        shape = max(
            results, key=lambda r: (not _OUTLINE_KEYS.isdisjoint(r.value), r.type != "labels")
        )
        named = [r for r in results if r.type.endswith("labels")] or results
        for name in (name for result in named for name in _names(result)):
            _add(
                source,
                drawing,
                source.meaning(name),
                shape,
                f"{title}, region {shape.id or number}",
            )
        if shape.value.keys() & _OUTLINE_KEYS and not any(map(_names, results)):
            raise UnreadableError(f"a region of type {shape.type!r} has no label")
    return drawing


def _image_reference(task: _Task) -> str:
    for value in task.data.values():
        if isinstance(value, str):
            # Label Studio's own URLs put the path in the query. A bucket's query is a signature.
            reference = unquote(re.split(r"\?(?:d|filepath)=", value)[-1].split("?")[0])
            if is_image(Path(reference)):
                return reference
    raise UnreadableError("its data names no image file")


def _find_image(
    source: Source, file: Path, reference: str, uploads: Mapping[str, list[Path]]
) -> Path:
    """Find a task's image on disk. Exports hold no images, and nothing is downloaded."""
    name = PureWindowsPath(reference).name
    for candidate in (reference, _UPLOAD_PREFIX.sub("", name)):
        try:
            return source.tree.find_image(candidate, [file.parent])
        except Error as error:
            failure = error
    originals = uploads.get(_as_uploaded(Path(_UPLOAD_PREFIX.sub("", name)).stem), [])
    if len(originals) == 1:
        return originals[0]
    if originals:
        raise ConflictError(
            f"{name!r} could be any of {listing(map(source.report.show, originals))}"
        )
    if isinstance(failure, NotFoundError):
        raise NotFoundError(f"{failure}; put the images in the export's folder")
    raise failure


def _as_uploaded(name: str) -> str:
    """Normalise a name as Django's `get_valid_filename` does to every upload."""
    return re.sub(r"[^-\w.]", "", name_key(name).replace(" ", "_"))


def _names(result: _Result) -> list[str]:
    values = result.value.get(result.type)
    paths = values if isinstance(values, list) else []
    # A taxonomy gives each choice as the path to it.
    return [str(path[-1] if isinstance(path, list) else path) for path in paths if path]


def _add(source: Source, drawing: Drawing, meaning: Meaning, result: _Result, title: str) -> None:
    kind = result.type.removesuffix("labels")
    if kind in {"choices", "taxonomy"}:
        drawing.tag(meaning)
        return
    if not (result.original_width and result.original_height):
        raise UnreadableError(f"a {result.type} result has no original_width and original_height")
    size = drawing.declared = Size(result.original_width, result.original_height)
    geometry, scale = parse(_Geometry, result.value), to_points(size)[0] / 100
    origin = to_points([geometry.x, geometry.y])[0] * scale
    shape: Shape
    if kind == "polygon":
        shape = Polygon(to_points(geometry.points) * scale)
    elif kind == "vector" and geometry.vertices:
        points = _path(geometry.vertices, closed=geometry.closed) * scale
        shape = Polygon(points) if geometry.closed else Line(points)
    elif kind in {"brush", "magicwand"}:
        shape = Raster(partial(brush_to_mask, bytes(geometry.rle)))
    elif kind == "bitmask":
        shape = Raster(partial(_bitmask, Photo.from_bytes(from_base64(geometry.bitmask))))
    elif kind == "ellipse":
        outline = ellipse(origin, to_points([geometry.radius_x, geometry.radius_y])[0] * scale)
        shape = Polygon(turned(outline, origin, geometry.rotation))
    elif kind == "rectangle":
        outline = rectangle(origin + to_points([0, 0, geometry.width, geometry.height]) * scale)
        drawing.add_box(meaning, Polygon(turned(outline, origin, geometry.rotation)), title)
        return
    elif kind in {"keypoint", ""} and _OUTLINE_KEYS.isdisjoint(result.value):
        drawing.tag(meaning)
        source.report.warn("results of these types count only as tags", result.type)
        return
    else:
        raise UnreadableError(f"cannot draw a region of type {result.type!r}")
    drawing.add(Mark(meaning, [shape], title))


def _path(vertices: list[_Vertex], *, closed: bool) -> Points:
    """Flatten a path into points: straight segments, or cubic curves between control points."""
    pieces = []
    for start, end in zip(vertices, vertices[1:] + vertices[:closed], strict=False):
        controls = (start, start.after or start, end.before or end, end)
        a, b, c, d = to_points([(point.x, point.y) for point in controls])
        t = _CURVE if start.after or end.before else _CURVE[:1]
        pieces.append((1 - t) ** 3 * a + 3 * (1 - t) * t * ((1 - t) * b + t * c) + t**3 * d)
    last = to_points([] if closed else [vertices[-1].x, vertices[-1].y])
    return np.concatenate([*pieces, last])


def _bitmask(picture: Photo, size: Size) -> Bools:
    """Decode a bitmask: paint of any colour on a transparent canvas, or white on black."""
    if picture.size != size:
        raise UnreadableError(f"a bitmask does not fit an image of {size.width}x{size.height}")
    image = picture.decode_raw()
    paint = np.asarray(image.convert("RGBA").getchannel("A"))
    if not image.has_transparency_data:
        paint = np.asarray(image.convert("L"))
    return np.asarray(paint > paint.max() // 2)
