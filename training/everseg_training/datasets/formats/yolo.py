"""YOLO: a text file an image, with a line an object, in fractions of the upright image's size."""

import os
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import yaml

from everseg_cascade.errors import NotFoundError, ParameterError, UnreadableError
from everseg_training.datasets.drawing import Drawing, drawings_to_draft
from everseg_training.datasets.shapes import Polygon, rectangle, to_points
from everseg_training.datasets.source import Draft, Source
from everseg_training.datasets.splits import is_split
from everseg_training.datasets.text import read_bytes, read_lines

_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
# Tools let a shape overhang the image a little; far more than that means pixels, not fractions.
_OVERHANG = 0.5


def read(source: Source) -> Draft | None:
    if source.file is not None and not source.candidates(".yaml", ".yml"):
        return None
    texts = {file for file in source.tree.with_suffix(".txt") if file.name not in _NAME_LISTS}
    labelled = {image: file for image in source.tree.images if (file := _label_of(image)) in texts}
    labelled |= {i: file for i in source.tree.images if (file := i.with_suffix(".txt")) in texts}
    if not labelled:
        return None
    file, config = _find_config(source)
    with source.report.requiring(file or source.tree.root):
        names = _class_names(source, config)
        listed = _listed_images(source, file, config) if file else []
    if not listed:
        folders = {image.parent for image in labelled}
        listed = [(source.split_of(i), i) for i in source.tree.images if i.parent in folders]
    chosen = source.choose(listed, lambda item: item[0])
    images = dict.fromkeys(image for _, image in chosen)
    if source.purpose != "inspect":
        splits = {split for split, _ in chosen}
        for split, image in listed:
            if split not in splits and image in images:
                source.report.warn(f"images that are in the split {split!r} too", image)

    drawings = []
    for image in images:
        drawing = Drawing(image, labelled.get(image, image))
        with source.report.gathering(drawing.file):
            if image in labelled:
                _read_labels(source, drawing, names)
            else:
                source.report.warn("images with no label file are taken as negatives", image)
            drawings.append(drawing)
    folders = {drawing.file.parent for drawing in drawings if drawing.file.parent.name == "labels"}
    folders |= {
        _label_of(image).parent for image in images if _label_of(image).parent != image.parent
    }
    for orphan in sorted(texts.difference(labelled.values())):
        if orphan.parent in folders:
            source.report.fault(orphan, "its image is missing")
    return drawings_to_draft("yolo", drawings, source)


def _label_of(image: Path) -> Path:
    """As Ultralytics has it: the last `images` folder becomes `labels`."""
    parts = list(image.with_suffix(".txt").parts)
    if "images" in parts:
        parts[len(parts) - 1 - parts[::-1].index("images")] = "labels"
    return Path(*parts)


def _find_config(source: Source) -> tuple[Path | None, dict[str, Any]]:
    files = source.candidates(".yaml", ".yml")
    for file in sorted(files, key=lambda file: (len(file.parts), file.stem != "data")):
        with source.report.requiring(file):
            try:
                # BaseLoader keeps scalars as text, so that a class called "no" is not False.
                config = yaml.load(read_bytes(file), yaml.BaseLoader)
            except (yaml.YAMLError, RecursionError) as error:
                cause = " ".join(str(error).split())
                raise UnreadableError(f"the file is not valid YAML: {cause}") from error
        if isinstance(config, dict) and "names" in config:
            return file, config
    return None, {}


def _class_names(source: Source, config: dict[str, Any]) -> dict[int, str]:
    if "kpt_shape" in config:
        raise ParameterError("this dataset holds poses, which are neither masks nor tags")
    names = config.get("names")
    if names is None:
        lists = [file for file in source.tree.files if file.name in _NAME_LISTS]
        if not lists and len(source.names) != 1:
            raise NotFoundError("YOLO labels need a data.yaml with `names`, or a classes.txt")
        names = [line for _, line in read_lines(lists[0])] if lists else list(source.names)
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        index.isdecimal() and isinstance(name, str) for index, name in names.items()
    ):
        raise UnreadableError("`names` must be a list of names, or map indices to names")
    return {int(index): source.declare(names[index]) for index in sorted(names, key=int)}


def _listed_images(source: Source, file: Path, config: dict[str, Any]) -> list[tuple[str, Path]]:
    """Each split's images. A split that was not exported is left out."""
    listed = []
    for split, value in config.items():
        for reference in (value if isinstance(value, list) else [value]) if is_split(split) else []:
            place = _find_place(source, file.parent, str(reference))
            if place is None:
                if reference not in ("", "null", "~"):
                    source.report.warn(f"{file.name} lists splits that are not here", split)
            elif place.is_dir():
                depth = len(place.parts)
                listed += [(split, i) for i in source.tree.images if i.parts[:depth] == place.parts]
            else:
                for _, line in read_lines(place):
                    with source.report.gathering(place):
                        listed.append((split, source.tree.find_image(line, [place.parent])))
    return listed


def _find_place(source: Source, base: Path, reference: str) -> Path | None:
    """Paths here date from the machine that wrote them, so take the longest tail that exists."""
    written = PureWindowsPath(reference)
    parts = [part for part in written.parts if part not in {written.anchor, ".."}]
    if reference.strip() in {".", "./"}:
        return base
    for start in range(len(parts)):
        # Roboflow's "../test/images" must not fall back to the "images" of every split.
        if any(map(is_split, parts[:start][-1:])):
            break
        if os.path.exists(place := base.joinpath(*parts[start:])):  # noqa: PTH110
            return place
    return None


def _read_labels(source: Source, drawing: Drawing, names: dict[int, str]) -> None:
    for number, line in read_lines(drawing.file):
        try:
            index, *values = map(float, line.split())
        except ValueError:
            raise UnreadableError(
                f"line {number} is not a class index and coordinates, "
                f"with spaces between them and decimal points: {line[:40]!r}"
            ) from None
        if not index.is_integer() or int(index) not in names:
            raise UnreadableError(f"line {number}: the class index {index:g} has no name")
        if len(values) % 2:
            raise UnreadableError(f"line {number} has an odd number of coordinates")
        if not (np.abs(np.subtract(values, 0.5)) <= 0.5 + _OVERHANG).all():
            raise UnreadableError(f"line {number}: coordinates must be fractions from 0 to 1")
        name, points = names[int(index)], to_points(values)
        if len(points) == 2:
            centre, extent = points
            corners = np.stack([centre - extent / 2, centre + extent / 2])
            drawing.add_box(name, Polygon(rectangle(corners), relative=True))
        else:
            drawing.add_polygon(name, points, relative=True)
