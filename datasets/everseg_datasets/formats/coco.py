"""COCO instances: polygons and both kinds of RLE, as COCO, Roboflow and CVAT lay them out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from everseg_cascade.errors import Error, UnreadableError
from everseg_cascade.images.photo import Size
from everseg_datasets.drawing import Drawing, drawings_to_draft
from everseg_datasets.mask_files import Meaning, role_named
from everseg_datasets.run_lengths import CocoRuns
from everseg_datasets.shapes import Polygon, Shape, rectangle, to_points
from everseg_datasets.source import Draft, Source
from everseg_datasets.splits import split_in
from everseg_datasets.text import parse, read_json

# An id is the same whether it was written 7, 7.0 or "7".
_Id = Annotated[int | str, Field(union_mode="left_to_right")]


class _Category(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    id: _Id
    name: str
    supercategory: str | None = None


class _Image(BaseModel):
    id: _Id
    file_name: str
    width: int | None = None
    height: int | None = None


class _Link(BaseModel):
    image_id: _Id


class _Annotation(BaseModel):
    category_id: _Id
    segmentation: Any = None
    bbox: list[float] | None = None


class _Runs(BaseModel):
    size: tuple[int, int]
    counts: str | list[int]


class _Document(BaseModel):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[dict[str, Any]]
    """Parsed one by one, so that a bad one costs only its image."""


def read(source: Source) -> Draft | None:
    files = source.documents("images", "annotations", "categories")
    if not files:
        return None
    # COCO ships keypoints and panoptic labels for the same images, under the same keys.
    files = [file for file in files if file.name.startswith("instances")] or files
    drawings: list[Drawing] = []
    for file in source.choose(files, lambda file: _split_of(source, file)):
        with source.report.gathering(file):
            drawings += _read_file(source, file)
    return drawings_to_draft("coco", drawings, source)


def _split_of(source: Source, file: Path) -> str:
    return split_in([*source.tree.folders_of(file), file.stem])


def _read_file(source: Source, file: Path) -> Iterator[Drawing]:
    document = parse(_Document, read_json(file))
    _check_ids("images", document.images)
    _check_ids("categories", document.categories)
    if any("segments_info" in annotation for annotation in document.annotations[:1]):
        raise UnreadableError("these are panoptic labels; give the instances file")
    names = _class_names(source, document)

    by_image = defaultdict(list)
    for annotation in document.annotations:
        by_image[parse(_Link, annotation).image_id].append(annotation)
    split, top = _split_of(source, file), file.parent.parent
    near = [file.parent, file.parent / "images", top / split, top / "images" / split]
    for image in document.images:
        annotations = by_image.pop(image.id, [])
        with source.report.gathering(file):
            size = Size(image.width, image.height) if image.width and image.height else None
            drawing = Drawing(source.tree.find_image(image.file_name, near), file, size)
            faults = [_fault_of(drawing, annotation, names) for annotation in annotations]
            for fault in filter(None, faults):
                source.report.fault(file, fault)
            if not any(faults):
                yield drawing
    for image_id in by_image:
        source.report.fault(file, f"annotations refer to the image id {image_id}, which none has")


def _check_ids(kind: str, items: Sequence[_Image | _Category]) -> None:
    seen: dict[int | str, _Image | _Category] = {}
    for item in items:
        if seen.setdefault(item.id, item) != item:
            raise UnreadableError(f"two {kind} have the id {item.id}")


def _class_names(source: Source, document: _Document) -> dict[int | str, Meaning]:
    used = {str(annotation.get("category_id")) for annotation in document.annotations}
    parents = {category.supercategory for category in document.categories}
    names: dict[int | str, Meaning] = {}
    for category in document.categories:
        # Roboflow lists the project's name as the parent of every class, and as a category.
        only_parent = category.name in parents and category.supercategory != category.name
        if not only_parent or used & {str(category.id), f"{category.id}.0"}:
            names[category.id] = role_named(category.name) or source.declare(category.name)
    return names


def _fault_of(drawing: Drawing, raw: dict[str, Any], names: dict[int | str, Meaning]) -> str | None:
    """Add one annotation to `drawing`, or say why not."""
    title = f"annotation {raw.get('id', 'with no id')} of {drawing.image.name}"
    try:
        annotation = parse(_Annotation, raw)
        if annotation.category_id not in names:
            raise UnreadableError(f"no category has the id {annotation.category_id}")
        _add(drawing, names[annotation.category_id], annotation, title)
    except Error as error:
        return f"{title}: {error}"
    return None


def _add(drawing: Drawing, name: Meaning, annotation: _Annotation, title: str) -> None:
    segmentation = annotation.segmentation
    if isinstance(segmentation, dict):
        drawing.add(name, _runs(drawing, parse(_Runs, segmentation), title))
    elif isinstance(segmentation, list) and any(part != [] for part in segmentation):
        nested = isinstance(segmentation[0], list)
        for polygon in segmentation if nested else [segmentation]:
            drawing.add_polygon(name, to_points(polygon))
    elif segmentation and not isinstance(segmentation, list):
        raise UnreadableError("its segmentation is neither polygons nor an RLE")
    elif annotation.bbox and len(annotation.bbox) == 4:
        corner, extent = to_points(annotation.bbox)
        drawing.add_box(name, Polygon(rectangle(np.stack([corner, corner + extent]))))
    else:
        raise UnreadableError("it has neither a segmentation nor a box")


def _runs(drawing: Drawing, runs: _Runs, title: str) -> Shape:
    size = Size(*runs.size[::-1])
    drawing.declared = drawing.declared or size
    if size != drawing.declared:
        raise UnreadableError(
            f"its RLE is {size.width}x{size.height}, "
            f"but the image is listed as {drawing.declared.width}x{drawing.declared.height}"
        )
    return CocoRuns(runs.counts, title)
