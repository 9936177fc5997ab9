"""COCO instances: polygons and both kinds of RLE, as COCO, Roboflow and CVAT lay them out."""

import json
import re
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import IO, Annotated, Any, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from everseg_core.atomic import atomic_write
from everseg_core.errors import Error, TooLargeError, UnreadableError
from everseg_core.masks.outlines import outlines
from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Size, naming
from everseg_datasets.documents import json_items, parse
from everseg_datasets.drawing import Drawing, Mark, check_count, drawings_to_draft
from everseg_datasets.model import Record
from everseg_datasets.report import MAX_FAULTS
from everseg_datasets.roles import Meaning
from everseg_datasets.run_lengths import CocoRuns
from everseg_datasets.shapes import Polygon, Shape, rectangle, to_points
from everseg_datasets.source import Draft, Source
from everseg_datasets.splits import split_in

VOID_CATEGORY = "__ignore__"

_OTHER_TASKS = re.compile(r"panoptic|person_keypoints|stuff|captions")
# An id is the same whether it was written 7, 7.0 or "7".
_Id = Annotated[int | str, Field(union_mode="left_to_right")]


class Category(BaseModel):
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
    bbox: Annotated[list[float], Field(fail_fast=True)] | None = None
    iscrowd: Any = 0


class _Runs(BaseModel):
    size: tuple[int, int]
    counts: str | Annotated[list[int], Field(fail_fast=True)]


class _Object(NamedTuple):
    """A compact form of an annotation, held until its image and category are known."""

    id: object
    category_id: int | str
    shapes: Sequence[Shape] = ()
    box: Sequence[float] | None = None
    size: Size | None = None
    crowd: bool = False
    fault: str | None = None


@dataclass
class _Document:
    images: dict[int | str, _Image] = field(default_factory=dict)
    categories: dict[int | str, Category] = field(default_factory=dict)
    objects: dict[int | str, list[_Object]] = field(default_factory=lambda: defaultdict(list))
    """The annotations of each image id."""


def read(source: Source) -> Draft | None:
    files = source.documents("images", "annotations", "categories")
    if not files:
        return None
    # COCO ships keypoints and panoptic labels beside the instances, under the same keys.
    stock = {file.parent for file in files if file.name.startswith("instances")}
    files = [
        file
        for file in files
        if file.name.startswith("instances")
        or not (file.parent in stock or (stock and _OTHER_TASKS.match(file.name)))
    ]
    return read_files(source, files)


def read_files(source: Source, files: Sequence[Path]) -> Draft:
    source.claim(files)

    def drawings() -> Iterator[Drawing]:
        for file in source.choose(files, lambda file: _split_of(source, file)):
            with source.report.gathering(file):
                yield from _read_file(source, file)

    return drawings_to_draft("coco", drawings(), source)


@contextmanager
def writer(
    path: Path,
    categories: Sequence[Category],
    *,
    polygons: bool = False,
    tolerance: float = 0,
    info: Mapping[str, object] | None = None,
) -> Iterator[Callable[[Record], None]]:
    """Write images one at a time to an annotation file, which appears only when complete.

    Masks are RLE or, with `polygons`, outlines within `tolerance` pixels. Crowds are always RLE.
    Void is written as a crowd of `VOID_CATEGORY`.
    """
    ids = {category.name: category.id for category in categories}
    void = Category(id=1 + max((int(i) for i in ids.values()), default=0), name=VOID_CATEGORY)
    listed = {category.id: category for category in categories}
    image_ids, annotation_ids = count(1), count(1)

    def write(record: Record) -> None:
        image_id = next(image_ids)
        _append(images, {"id": image_id, "file_name": record.file_name, **record.size._asdict()})

        def annotate(category: int | str, fields: Mapping[str, object]) -> None:
            link = {"id": next(annotation_ids), "image_id": image_id, "category_id": category}
            _append(annotations, {**link, **fields})

        # Void goes first, so that it hides no object.
        if record.void is not None and record.void.area():
            listed[void.id] = void
            annotate(void.id, _mask_fields(record.void, crowd=True, tolerance=None))
        for position, one in enumerate(record.instances):
            if one.mask.area():
                score = {} if record.scores is None else {"score": record.scores[position]}
                fields = _mask_fields(
                    one.mask, crowd=one.crowd, tolerance=tolerance if polygons else None
                )
                annotate(ids[one.label], {**fields, **score})
        for box in record.boxes:
            bbox = [box.x, box.y, box.width, box.height]
            annotate(ids[box.label], {"bbox": bbox, "area": box.width * box.height, "iscrowd": 0})

    with (
        tempfile.TemporaryFile(dir=path.parent) as images,
        tempfile.TemporaryFile(dir=path.parent) as annotations,
    ):
        yield write
        table = [category.model_dump(exclude_none=True) for category in listed.values()]
        with atomic_write(path) as draft, draft.open("wb") as file:
            file.write(json.dumps({"info": dict(info or {}), "categories": table})[:-1].encode())
            for name, items in {"images": images, "annotations": annotations}.items():
                file.write(f',\n"{name}": [\n'.encode())
                items.seek(0)
                shutil.copyfileobj(items, file)
                file.write(b"\n]")
            file.write(b"}\n")


def _mask_fields(mask: Rle, *, crowd: bool, tolerance: float | None) -> dict[str, object]:
    segmentation: object = mask.model_dump()
    if tolerance is not None and not crowd:
        segmentation = [
            outline.astype(int).ravel().tolist() for outline in outlines(mask, tolerance)
        ]
    return {
        "segmentation": segmentation,
        "area": mask.area(),
        "bbox": mask.bbox(),
        "iscrowd": int(crowd),
    }


def _append(items: IO[bytes], item: object) -> None:
    # ASCII, since pycocotools opens the file in the locale's encoding.
    items.write((b",\n" if items.tell() else b"") + json.dumps(item).encode("ascii"))


def _split_of(source: Source, file: Path) -> str:
    return split_in([*source.tree.folders_of(file), file.stem])


def _read_file(source: Source, file: Path) -> Iterator[Drawing]:
    document = _read_document(file)
    names = _class_names(source, document)
    split, top = _split_of(source, file), file.parent.parent
    near = [file.parent, file.parent / "images", top / split, top / "images" / split]
    for image in document.images.values():
        objects = document.objects.pop(image.id, [])
        with source.report.gathering(file):
            size = Size(image.width, image.height) if image.width and image.height else None
            found = source.tree.find_image(image.file_name, near)
            drawing = Drawing(found, file, size, image.file_name)
            faults = [_try_add(drawing, one, names) for one in objects]
            for fault in filter(None, faults):
                source.report.fault(file, fault)
            if not any(faults):
                yield drawing
    for image_id in document.objects:
        source.report.fault(
            file, f"annotations refer to the image id {image_id}, which no image has"
        )


def _read_document(file: Path) -> _Document:
    document = _Document()
    shapes: dict[int | str, int] = defaultdict(int)
    faults = 0
    for key, item in json_items(file):
        if key == "images":
            _add_by_id(key, document.images, parse(_Image, item))
        elif key == "categories":
            _add_by_id(key, document.categories, parse(Category, item))
        elif key == "annotations":
            try:
                image_id = parse(_Link, item).image_id
            except Error as error:
                raise UnreadableError(f"an annotation names no image: {error}") from error
            if "segments_info" in item:
                raise UnreadableError("these are panoptic labels; give the instances file")
            title = item.get("id", "with no id")
            try:
                annotation = parse(_Annotation, item)
                if document.categories and annotation.category_id not in document.categories:
                    raise UnreadableError(f"no category has the id {annotation.category_id}")
                one = _to_object(title, annotation)
            except Error as error:  # A bad annotation fails only its own image.
                one = _Object(title, "", fault=str(error))
                if (faults := faults + 1) > MAX_FAULTS:
                    limit = f"the limit is {MAX_FAULTS:,} faults"
                    raise TooLargeError(f"{limit}; annotation {title}: {error}") from error
            document.objects[image_id].append(one)
            shapes[image_id] += len(one.shapes) or 1
            check_count(shapes[image_id])
    return document


def _add_by_id(kind: str, items: dict[int | str, Any], item: _Image | Category) -> None:
    if items.setdefault(item.id, item) != item:
        raise UnreadableError(f"two {kind} have the id {item.id}")


def _class_names(source: Source, document: _Document) -> dict[int | str, Meaning]:
    used = {one.category_id for objects in document.objects.values() for one in objects}
    parents = {category.supercategory for category in document.categories.values()}
    names: dict[int | str, Meaning] = {}
    for category in document.categories.values():
        # Roboflow lists the project's name as the parent of every class, and as a category.
        only_parent = category.name in parents and category.supercategory != category.name
        if not only_parent or category.id in used:
            names[category.id] = source.meaning(category.name)
    for name, ids in Counter(names[i] for i in used if i in names).items():
        if ids > 1 and isinstance(name, str):
            source.report.warn("categories that have the same name are merged", name)
    return names


def _to_object(title: object, annotation: _Annotation) -> _Object:
    one = _Object(title, annotation.category_id, crowd=annotation.iscrowd in (1, "1"))
    segmentation = annotation.segmentation
    if isinstance(segmentation, dict):
        runs = parse(_Runs, segmentation)
        return one._replace(shapes=[CocoRuns(runs.counts)], size=Size(*runs.size[::-1]))
    if isinstance(segmentation, list) and any(part != [] for part in segmentation):
        parts = segmentation if isinstance(segmentation[0], list) else [segmentation]
        check_count(len(parts))
        # Some converters write one polygon as a list of points.
        if len(parts) > 2 and all(isinstance(part, list) and len(part) == 2 for part in parts):
            parts = [parts]
        return one._replace(shapes=[Polygon(to_points(part)) for part in parts])
    if segmentation and not isinstance(segmentation, list):
        raise UnreadableError("its segmentation is neither polygons nor an RLE")
    if not annotation.bbox or len(annotation.bbox) != 4:
        raise UnreadableError("it has neither a segmentation nor a box")
    return one._replace(box=annotation.bbox)


def _try_add(drawing: Drawing, one: _Object, names: dict[int | str, Meaning]) -> str | None:
    """Add one annotation to `drawing`. Return the fault if it cannot be added."""
    title = f"annotation {one.id} of {drawing.image.name}"
    if one.fault or one.category_id not in names:
        return f"{title}: {one.fault or f'no category has the id {one.category_id}'}"
    listed = drawing.declared = drawing.declared or one.size
    if one.size and listed and one.size != listed:
        return (
            f"{title}: its RLE is {one.size.width}x{one.size.height}, "
            f"but the image is listed as {listed.width}x{listed.height}"
        )
    if one.box is not None:
        with naming(title):
            corner, extent = to_points(one.box)
        box = Polygon(rectangle(np.stack([corner, corner + extent])))
        drawing.add_box(names[one.category_id], box, title)
    else:
        drawing.add(Mark(names[one.category_id], one.shapes, title, crowd=one.crowd))
    return None
