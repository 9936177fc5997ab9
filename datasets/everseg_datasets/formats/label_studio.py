"""Label Studio's JSON export: polygons, brushes and ellipses; rectangles and choices as tags."""

import re
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any
from urllib.parse import unquote

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from everseg_cascade.errors import Error, NotFoundError, UnreadableError
from everseg_cascade.images.photo import Size
from everseg_datasets.drawing import Drawing, drawings_to_draft
from everseg_datasets.mask_files import Meaning, role_named
from everseg_datasets.run_lengths import brush_to_mask
from everseg_datasets.shapes import Polygon, Raster, ellipse, rectangle, to_points, turned
from everseg_datasets.source import Draft, Source
from everseg_datasets.splits import split_in
from everseg_datasets.text import parse, read_json
from everseg_datasets.tree import is_image

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


class _Geometry(BaseModel):
    """In percent of the image's size."""

    points: list[tuple[float, float]] = []
    rle: list[Annotated[int, Field(ge=0, le=255)]] = []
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
    result: list[_Result]
    was_cancelled: bool = False
    ground_truth: bool = False
    updated_at: str | None = None


class _Task(BaseModel):
    data: dict[str, Any]
    annotations: list[_Annotation] = []


def read(source: Source) -> Draft | None:
    files = source.documents("data", "annotations")
    if not files:
        return None
    drawings = []
    for file in source.choose(files, lambda f: split_in([*source.tree.folders_of(f), f.stem])):
        with source.report.gathering(file):
            tasks = read_json(file)
            for number, task in enumerate(tasks if isinstance(tasks, list) else [tasks], 1):
                try:
                    drawings.append(_read_task(source, file, parse(_Task, task)))
                except Error as error:
                    title = task.get("id", number) if isinstance(task, dict) else number
                    source.report.fault(file, f"task {title}: {error}")
    return drawings_to_draft("label-studio", filter(None, drawings), source)


def _read_task(source: Source, file: Path, task: _Task) -> Drawing | None:
    reference = _image_reference(task)
    finished = [annotation for annotation in task.annotations if not annotation.was_cancelled]
    if not finished:
        source.report.warn("tasks with no annotation are left out", PureWindowsPath(reference).name)
        return None
    drawing = Drawing(_find_image(source, file, reference), file)
    if len(finished) > 1:
        message = "of several annotations, the ground truth or else the latest is used, on"
        source.report.warn(message, drawing.image)
    chosen = max(reversed(finished), key=lambda one: (one.ground_truth, one.updated_at or ""))

    # A separate <Labels> control puts a region's shape and its names in two results of one id.
    regions: dict[object, list[_Result]] = {}
    for result in chosen.result:
        regions.setdefault(result.id or object(), []).append(result)
    for results in regions.values():
        shape = next((result for result in results if result.type != "labels"), results[0])
        named = [r for r in results if r.type.endswith("labels")] or results
        for name in (name for result in named for name in _names(result)):
            _add(source, drawing, role_named(name) or source.declare(name), shape)
        if shape.value.keys() & {"points", "rle", "radiusX"} and not any(map(_names, results)):
            raise UnreadableError(f"a region of type {shape.type!r} has no label")
    return drawing


def _image_reference(task: _Task) -> str:
    for value in task.data.values():
        if isinstance(value, str):
            # Local storage puts the path in the query; cloud storage puts a signature there.
            reference = unquote(value.split("?d=")[-1].split("?")[0])
            if is_image(Path(reference)):
                return reference
    raise UnreadableError("its data names no image file")


def _find_image(source: Source, file: Path, reference: str) -> Path:
    """Exports hold no images, and nothing is fetched: they must lie beside the file."""
    name = PureWindowsPath(reference).name
    for candidate in (reference, _UPLOAD_PREFIX.sub("", name)):
        try:
            return source.tree.find_image(candidate, [file.parent])
        except Error as error:
            failure = error
    if isinstance(failure, NotFoundError):
        raise NotFoundError(f"{failure}; put the images in the export's folder")
    raise failure


def _names(result: _Result) -> list[str]:
    values = result.value.get(result.type)
    paths = values if isinstance(values, list) else []
    # A taxonomy gives each choice as the path to it.
    return [str(path[-1] if isinstance(path, list) else path) for path in paths if path]


def _add(source: Source, drawing: Drawing, name: Meaning, result: _Result) -> None:
    kind = result.type.removesuffix("labels")
    if kind in {"choices", "taxonomy"}:
        drawing.tags.update([name] if isinstance(name, str) else [])
        return
    if not (result.original_width and result.original_height):
        raise UnreadableError(f"a {result.type} result has no original_width and original_height")
    size = drawing.declared = Size(result.original_width, result.original_height)
    shape, scale = parse(_Geometry, result.value), np.array(size) / 100
    origin = np.array([shape.x, shape.y]) * scale
    if kind == "polygon":
        drawing.add_polygon(name, to_points(shape.points) * scale)
    elif kind in {"brush", "magicwand"}:
        drawing.add(name, Raster(partial(brush_to_mask, bytes(shape.rle))))
    elif kind == "ellipse":
        outline = ellipse(origin, np.array([shape.radius_x, shape.radius_y]) * scale)
        drawing.add(name, Polygon(turned(outline, origin, shape.rotation)))
    elif kind == "rectangle":
        outline = rectangle(origin + np.array([[0, 0], [shape.width, shape.height]]) * scale)
        drawing.add_box(name, Polygon(turned(outline, origin, shape.rotation)))
    elif isinstance(name, str):
        drawing.tags.add(name)
        source.report.warn("results of these types count only as tags", result.type)
