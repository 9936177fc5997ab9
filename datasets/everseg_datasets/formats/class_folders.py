"""No label files: a folder a class, or one folder of images that all show the class named."""

import os
from pathlib import Path

from everseg_cascade.errors import ParameterError, UnreadableError
from everseg_datasets.mask_files import role_named
from everseg_datasets.report import listing
from everseg_datasets.source import Draft, Entry, Source
from everseg_datasets.splits import UNSPLIT, is_split, role_of
from everseg_datasets.text import read_json, read_rows

_FORMATS = "COCO, YOLO, LabelMe, Label Studio, VOC, ADE20K, mask folders, a CSV of tags"


def read(source: Source) -> Draft:
    """The last resort, so it is here that labels which no reader understood are refused."""
    unread = _unread_label_files(source)
    if not source.tree.images:
        raise UnreadableError("there are no images here")
    places = _places(source)
    by_folder = len({name for _, name in places.values() if name}) > 1
    if source.file or (unread and not by_folder):
        shown = listing(map(source.report.show, [source.file] if source.file else unread))
        raise UnreadableError(
            f"{shown}: not labels for these images in a known format ({_FORMATS})"
        )
    for file in unread:
        source.report.warn("folders name the classes, and these files are not read", file)

    images = source.choose(places, lambda image: places[image][0])
    if not by_folder:
        if len(source.names) != 1:
            raise ParameterError(
                f"no labels were found ({_FORMATS}, or a folder a class); "
                "if every image shows one class, name it with --class"
            )
        name = source.declare(source.names[0])
        source.report.warn(f"there are no labels: every image counts as {name!r}, a tag-only class")
        return Draft("images", [Entry(image, tags=frozenset([name])) for image in images])

    entries = []
    for image in images:
        if (folder := places[image][1]) is None:
            source.report.warn("images outside the class folders are left out", image)
        else:
            tags = [] if role_named(folder) else [source.declare(folder)]
            entries.append(Entry(image, tags=frozenset(tags)))
    return Draft("class-folders", entries)


def _places(source: Source) -> dict[Path, tuple[str, str | None]]:
    """Each image's split and class folder, which may come in either order."""
    top = len(Path(os.path.commonpath([image.parent for image in source.tree.images])).parts)
    folders = {image: list(image.parts[top:-1]) for image in source.tree.images}
    splits = {
        image: source.split_of(image.parents[len(names)] / "_") for image, names in folders.items()
    }
    for depth in (0, 1):
        level = {names[depth] for names in folders.values() if len(names) > depth}
        # "train" among other folders is a vehicle, unless a held-out split is there too.
        roles = {role_of(name) for name in level if is_split(name)}
        if level and (
            all(map(is_split, level)) or {"train", "val"} <= roles or {"train", "test"} <= roles
        ):
            for image, names in folders.items():
                splits[image] = names.pop(depth) if len(names) > depth else UNSPLIT
            break
    return {image: (splits[image], next(iter(names), None)) for image, names in folders.items()}


def _unread_label_files(source: Source) -> list[Path]:
    """Raises for one that is damaged, which is the likelier reason that no reader took it."""
    files = source.candidates(".json", ".jsonl", ".csv", ".tsv", ".xml", ".yaml", ".yml", ".xlsx")
    for file in files:
        with source.report.gathering(file):
            if reader := {".json": read_json, ".csv": read_rows}.get(file.suffix.lower()):
                reader(file)
    source.report.refuse_faults(skippable=False)
    texts = [] if source.file else source.tree.with_suffix(".txt")
    return files + [file for file in texts if source.tree.folders_of(file)]
