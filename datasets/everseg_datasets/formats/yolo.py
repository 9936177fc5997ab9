"""YOLO: one text file an image and one line an object, in fractions of the upright image."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import yaml

from everseg_core.errors import (
    Error,
    NotFoundError,
    ParameterError,
    UnreadableError,
)
from everseg_core.masks.outlines import joined, outlines
from everseg_datasets.accounting import head
from everseg_datasets.drawing import Drawing, Mark, check_count, drawings_to_draft
from everseg_datasets.label_maps import (
    Row,
    agreed_map,
    config_names,
    find_configs,
    is_label_map,
    listed_names,
    meanings_of,
    nearest_maps,
)
from everseg_datasets.model import Record
from everseg_datasets.roles import Meaning
from everseg_datasets.shapes import Polygon, rectangle, to_points
from everseg_datasets.source import Draft, Source
from everseg_datasets.splits import UNSPLIT, is_split, role_of
from everseg_datasets.text import read_lines
from everseg_datasets.tree import is_image, spread

_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
# Shapes may overhang the image a little. Far more means that they are in pixels, not fractions.
_OVERHANG = 0.5

_Configs = dict[Path, dict[str, Any]]
_Names = dict[int, Meaning]


def read(source: Source) -> Draft | None:
    texts = {f for f in source.tree.with_suffix(".txt") if f.name.lower() not in _NAME_LISTS}
    labelled = _find_labels(source, texts)
    if not labelled:
        return None
    configs = find_configs(source)
    lists = _name_lists(source, set(labelled.values()))
    if source.file is not None and source.file not in [*configs, *lists]:
        return None
    if source.format is None and any("masks_dir" in config for config in configs.values()):
        return None  # Ultralytics then uses the masks, not the text files.

    names: dict[Path, _Names] = {}
    listed = []
    for maps, images in _group_by_class_list(source, [*configs, *lists], labelled).items():
        own = [item for m in maps if m in configs for item in _listed_images(source, m, configs[m])]
        own = _with_unlisted(source, own, {image.parent for image in images})
        table = _class_names(source, maps, configs)
        names |= {image: table for _, image in own if image not in names} | dict.fromkeys(
            images, table
        )
        listed += own
    source.claim(labelled[image] for _, image in listed if image in labelled)
    images = _choose_images(source, listed)
    scored = _ends_in_score_and_id(labelled[image] for image in images if image in labelled)

    def drawings() -> Iterator[Drawing]:
        for image in images:
            drawing = Drawing(image, labelled.get(image, image))
            with source.report.gathering(drawing.file):
                if image in labelled:
                    _read_labels(source, drawing, names[image], scored=scored)
                else:
                    source.report.warn("images with no label file are taken as negatives", image)
                yield drawing

    draft = drawings_to_draft("yolo", drawings(), source)
    folders = {labelled[i].parent for i in images if labelled.get(i, i).parent != i.parent}
    for orphan in sorted(texts.difference(labelled.values(), lists)):
        if orphan.parent in folders:
            source.claim([orphan])
            source.report.fault(orphan, "its image is missing")
    return draft


def label_text(record: Record, indices: Mapping[str, int], tolerance: float = 0) -> str:
    """One image's file in `labels/`.

    An instance is one polygon, with its parts and holes joined by bridges of zero width. YOLO
    cannot express void, crowds or scores.
    """
    shapes = [
        (i.label, joined(parts)) for i in record.instances if (parts := outlines(i.mask, tolerance))
    ]
    for box in record.boxes:
        centre = [box.x + box.width / 2, box.y + box.height / 2]
        shapes.append((box.label, np.array([centre, [box.width, box.height]])))
    lines = (
        " ".join([str(indices[label]), *(f"{v:.7f}" for v in (points / record.size).ravel())])
        for label, points in shapes
    )
    return "".join(f"{line}\n" for line in lines)


def config_text(classes: Sequence[str]) -> str:
    """`data.yaml`, for images in `images/`. Ultralytics needs both splits."""
    config = {"train": "images", "val": "images", "names": dict(enumerate(classes))}
    return yaml.safe_dump(config, allow_unicode=True, sort_keys=False)


def _find_labels(source: Source, texts: set[Path]) -> dict[Path, Path]:
    """Map each image to its label file, ignoring letter case as Windows does."""
    folded = {str(file).casefold(): file for file in texts}
    labelled = {}
    for image in source.tree.images if texts else []:
        for file in image.with_suffix(".txt"), _label_of(image):
            if found := file if file in texts else folded.get(str(file).casefold()):
                labelled[image] = found
    return labelled or _pair_by_name(source, texts)


def _pair_by_name(source: Source, texts: set[Path]) -> dict[Path, Path]:
    """Pair labels with images by stem, for layouts such as Darknet's `JPEGImages/`."""
    if not any(_is_shape(head(file).partition("\n")[0]) for file in spread(sorted(texts), 20)):
        return {}
    labelled = {}
    for file in sorted(texts):
        with suppress(Error):  # Reported later as a label file with no image.
            labelled[source.tree.find_image(file.stem, [file.parent])] = file
    return labelled


def _is_shape(line: str) -> bool:
    return re.fullmatch(r"([\d.e-]+\s+){4,}[\d.e-]+", line.strip()) is not None


def _name_lists(source: Source, labels: set[Path]) -> list[Path]:
    """Find the lists of class names: by a standard file name, or else by a label map's."""
    files = [file for file in source.tree.files if file not in labels]
    usual = [file for file in files if file.name.lower() in _NAME_LISTS]
    taken = {file.parent for file in [*usual, *find_configs(source)]}
    loose = [f for f in files if f.suffix.lower() in {".txt", ".names"} and is_label_map(f)]
    return usual + [
        f for f in loose if f == source.file or (f.parent not in taken and _is_names(f))
    ]


def _is_names(file: Path) -> bool:
    """Whether a file looks like class names, and not like labels or a list of images."""
    first = head(file).partition("\n")[0].strip()
    return not _is_shape(first) and not is_image(Path(first))


def _group_by_class_list(
    source: Source, maps: list[Path], labelled: dict[Path, Path]
) -> dict[tuple[Path, ...], list[Path]]:
    """Group the labelled images by the files above them that name their classes."""
    if source.file is not None:
        return {(source.file,): list(labelled)}
    images = defaultdict(list)
    for image, file in labelled.items():
        images[file].append(image)
    groups = nearest_maps(maps, images)
    exports: dict[tuple[Path, ...], list[Path]] = defaultdict(list)
    for nearest, files in groups.items():
        above = tuple(m for m in maps if nearest and nearest[0].is_relative_to(m.parent))
        if not nearest and len(groups) > 1:
            # Labels with no names file may borrow one only from another split of the export.
            splits = {source.split_of(ruled[0]) for ruling, ruled in groups.items() if ruling}
            if not {UNSPLIT, *splits}.isdisjoint(map(source.split_of, files)):
                raise NotFoundError(
                    f"{source.report.show(maps[0])} names the classes of its own folder, but "
                    f"{source.report.show(files[0])} has no data.yaml or classes.txt above it"
                )
        exports[above or tuple(maps)] += [image for file in files for image in images[file]]
    return exports


def _class_names(source: Source, maps: Sequence[Path], configs: _Configs) -> _Names:
    if not maps:
        if len(source.names) != 1:
            raise NotFoundError("YOLO labels need a data.yaml with `names`, or a classes.txt")
        return {0: source.declare(source.names[0])}

    def read_names(file: Path) -> list[Row]:
        if file in configs:
            return config_names(configs[file])
        return [Row(row.name, index) for index, row in enumerate(listed_names(file))]

    for file in maps:
        if "kpt_shape" in configs.get(file, {}):
            with source.report.requiring(file):
                raise ParameterError("this dataset holds poses, which are neither masks nor tags")
    file, rows = agreed_map(source, maps, read_names)
    with source.report.requiring(file):
        named = zip(rows, meanings_of(source, rows), strict=True)
        return {row.index or 0: meaning for row, meaning in named if meaning is not None}


def _with_unlisted(
    source: Source, listed: list[tuple[str, Path]], folders: set[Path]
) -> list[tuple[str, Path]]:
    """Add the images in `folders` that no config lists, under the split that their path names."""
    unlisted = folders - {image.parent for _, image in listed}
    roles = {role_of(split) for split, _ in listed}
    for image in source.tree.images:
        if image.parent in unlisted and role_of(source.split_of(image)) not in roles:
            listed.append((source.split_of(image), image))
    return listed


def _choose_images(source: Source, listed: list[tuple[str, Path]]) -> list[Path]:
    chosen = source.choose(listed, lambda item: item[0])
    splits, images = {split for split, _ in chosen}, {image for _, image in chosen}
    for split, image in listed:
        if split not in splits and image in images:
            source.report.warn(f"images that are in the split {split!r} too", image)
    return sorted(images)


def _label_of(image: Path) -> Path:
    """An image's label path by Ultralytics' rule: the last `images` folder becomes `labels`."""
    parts = list(image.with_suffix(".txt").parts)
    found = [depth for depth, part in enumerate(parts) if part.casefold() == "images"]
    if found:
        parts[found[-1]] = "labels"
    return Path(*parts)


def _listed_images(source: Source, file: Path, config: dict[str, Any]) -> list[tuple[str, Path]]:
    """Each split's images. Exports often list a split that they do not hold."""
    places = set(source.tree.with_suffix(".txt"))
    for folder in {image.parent for image in source.tree.images}:
        places |= {folder, *folder.parents}
    listed = []
    for split in filter(is_split, config):
        references = config[split] if isinstance(config[split], list) else [config[split]]
        for reference in (one for one in references if isinstance(one, str) and one):
            place = next((p for p in _path_tails(file.parent, reference) if p in places), None)
            if place is not None:
                listed += [(split, image) for image in _images_at(source, place)]
    return listed


def _path_tails(base: Path, reference: str) -> Iterator[Path]:
    """Yield `reference` and each shorter tail of it, since it was written on another machine."""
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
    source.claim([place])
    with source.report.requiring(place):
        for _, line in read_lines(place):
            with source.report.gathering(place):
                images.append(source.tree.find_image(line, [place.parent]))
    return images


def _ends_in_score_and_id(files: Iterable[Path]) -> bool:
    """Whether all lines end in a score and a track id. One line alone would be ambiguous."""
    ids = set()
    for file in files:
        with suppress(Error, OSError):  # Reported when it is read.
            for _, line in read_lines(file):
                words = line.split()
                if len(words) < 7 or len(words) % 2 == 0 or not words[-1].isdecimal():
                    return False
                ids.add(words[-1].lstrip("0"))
    return bool(ids - {"", "1"})


def _read_labels(source: Source, drawing: Drawing, names: _Names, *, scored: bool) -> None:
    lines = list(read_lines(drawing.file))
    check_count(len(lines))
    # A tracker ends every line with the object's id, which has no decimal point.
    tracked = all(
        len(words := line.split()) >= 6 and len(words) % 2 == 0 and words[-1].isdecimal()
        for _, line in lines
    )
    if lines and scored:
        source.report.warn("each line is taken to end in a confidence and a track id", drawing.file)
    elif lines and tracked:
        source.report.warn("the last number of each line is taken as a track id", drawing.file)
    for number, line in lines:
        try:
            index, *values = map(float, line.split()[: -2 if scored else -1 if tracked else None])
        except ValueError:
            raise UnreadableError(
                f"line {number} is not a class index and coordinates, "
                f"with spaces between them and decimal points: {line[:40]!r}"
            ) from None
        if not index.is_integer() or int(index) not in names:
            raise UnreadableError(f"line {number}: the class index {index:g} has no name")
        if len(values) % 2:
            raise UnreadableError(
                f"line {number} has an odd number of coordinates; "
                "if the last is a confidence, save the labels without `save_conf`"
            )
        if not (np.abs(np.subtract(values, 0.5)) <= 0.5 + _OVERHANG).all():
            raise UnreadableError(f"line {number}: coordinates must be fractions from 0 to 1")
        name, points = names[int(index)], to_points(values)
        if len(points) == 2:
            centre, extent = points
            corners = np.stack([centre - extent / 2, centre + extent / 2])
            drawing.add_box(name, Polygon(rectangle(corners), relative=True), f"line {number}")
        else:
            drawing.add(Mark(name, [Polygon(points, relative=True)], f"line {number}"))
