"""YOLO: a text file an image, with a line an object, in fractions of the upright image's size."""

from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import yaml

from everseg_cascade.errors import NotFoundError, ParameterError, UnreadableError
from everseg_datasets.drawing import Drawing, drawings_to_draft
from everseg_datasets.shapes import Polygon, rectangle, to_points
from everseg_datasets.source import Draft, Source
from everseg_datasets.splits import is_split, role_of
from everseg_datasets.text import read_bytes, read_lines

_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
# Tools let a shape overhang the image a little; far more than that means pixels, not fractions.
_OVERHANG = 0.5


def read(source: Source) -> Draft | None:
    if source.file is not None and not source.candidates(".yaml", ".yml"):
        return None
    texts = {file for file in source.tree.with_suffix(".txt") if file.name not in _NAME_LISTS}
    labelled = {
        image: file
        for image in source.tree.images
        for file in (image.with_suffix(".txt"), _label_of(image))
        if file in texts
    }
    if not labelled:
        return None
    config_file, config = _find_config(source)
    names = _class_names(source, config_file, config)
    listed = _listed_images(source, config_file, config) if config_file else []
    images = _choose_images(source, listed, {image.parent for image in labelled})

    drawings = []
    for image in images:
        drawing = Drawing(image, labelled.get(image, image))
        with source.report.gathering(drawing.file):
            if image in labelled:
                _read_labels(source, drawing, names)
            else:
                source.report.warn("images with no label file are taken as negatives", image)
            drawings.append(drawing)
    label_folders = {d.file.parent for d in drawings if d.file.parent != d.image.parent}
    for orphan in sorted(texts.difference(labelled.values())):
        if orphan.parent in label_folders:
            source.report.fault(orphan, "its image is missing")
    return drawings_to_draft("yolo", drawings, source)


def _choose_images(
    source: Source, listed: list[tuple[str, Path]], folders: set[Path]
) -> list[Path]:
    """`folders` hold labelled images. Those that no listed split uses go by their own names."""
    unlisted = folders - {image.parent for _, image in listed}
    roles = {role_of(split) for split, _ in listed}
    for image in source.tree.images:
        if image.parent in unlisted and role_of(source.split_of(image)) not in roles:
            listed.append((source.split_of(image), image))
    chosen = source.choose(listed, lambda item: item[0])
    splits, images = {split for split, _ in chosen}, {image for _, image in chosen}
    for split, image in listed:
        if split not in splits and image in images:
            source.report.warn(f"images that are in the split {split!r} too", image)
    return sorted(images)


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


def _class_names(source: Source, file: Path | None, config: dict[str, Any]) -> dict[int, str]:
    file = file or next((f for f in source.tree.files if f.name in _NAME_LISTS), None)
    if file is None:
        if len(source.names) != 1:
            raise NotFoundError("YOLO labels need a data.yaml with `names`, or a classes.txt")
        return {0: source.declare(source.names[0])}
    with source.report.requiring(file):
        if "kpt_shape" in config:
            raise ParameterError("this dataset holds poses, which are neither masks nor tags")
        names = config["names"] if config else [line for _, line in read_lines(file)]
        if isinstance(names, list):
            names = {str(index): name for index, name in enumerate(names)}
        if not isinstance(names, dict) or not all(
            index.isdecimal() and isinstance(name, str) for index, name in names.items()
        ):
            raise UnreadableError("`names` must be a list of names, or map indices to names")
        return {int(index): source.declare(names[index]) for index in sorted(names, key=int)}


def _listed_images(source: Source, file: Path, config: dict[str, Any]) -> list[tuple[str, Path]]:
    """Each split's images. Exports often list a split that they do not hold."""
    places = set(source.tree.with_suffix(".txt"))
    for folder in {image.parent for image in source.tree.images}:
        places |= {folder, *folder.parents}
    listed = []
    for split in filter(is_split, config):
        references = config[split] if isinstance(config[split], list) else [config[split]]
        for reference in (one for one in references if isinstance(one, str) and one):
            place = next((p for p in _tails(file.parent, reference) if p in places), None)
            if place is not None:
                listed += [(split, image) for image in _images_at(source, place)]
    return listed


def _tails(base: Path, reference: str) -> Iterator[Path]:
    """Paths here date from the machine that wrote them, so each shorter ending is tried too."""
    written = PureWindowsPath(reference)
    parts = [part for part in written.parts if part not in {written.anchor, ".."}]
    for start in range(max(1, len(parts))):
        yield base.joinpath(*parts[start:])
        # Roboflow's "../test/images" must not shrink to the "images" of every split.
        if parts and is_split(parts[start]):
            return


def _images_at(source: Source, place: Path) -> list[Path]:
    if place.is_dir():
        return source.tree.images_under(place)
    images = []
    with source.report.requiring(place):
        for _, line in read_lines(place):
            with source.report.gathering(place):
                images.append(source.tree.find_image(line, [place.parent]))
    return images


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
