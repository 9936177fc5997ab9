"""Datasets with no label files: one folder a class, or one folder for the class that is named."""

import os
from pathlib import Path

from everseg_core.errors import ParameterError, UnreadableError
from everseg_datasets.accounting import annotation_files, likely_masks, summary, unread_files
from everseg_datasets.documents import json_keys
from everseg_datasets.formats.foreign import refuse_foreign
from everseg_datasets.model import GOOD_PARTS_HINT
from everseg_datasets.source import Draft, Entry, Source
from everseg_datasets.splits import UNSPLIT, is_split, role_of
from everseg_datasets.text import read_rows

_FORMATS = "COCO, YOLO, LabelMe, Label Studio, CVAT, VOC, ADE20K, Cityscapes, masks, a CSV of tags"
_DOCUMENTS = (".json", ".jsonl", ".csv", ".tsv", ".xml", ".yaml", ".yml")


def read(source: Source) -> Draft | None:
    places = _places(source) if source.tree.images else {}
    if len({name for _, name in places.values() if name}) < (1 if source.format else 2):
        return None
    if source.format is None:
        _refuse_to_guess(source, "class-folders", "take the folders' names as classes", [])
    entries = []
    for image in source.choose(places, lambda image: places[image][0]):
        if (folder := places[image][1]) is None:
            source.report.warn("images outside the class folders are left out", image)
        else:
            meaning = source.meaning(folder)
            entries.append(
                Entry(image, tags=frozenset([meaning] if isinstance(meaning, str) else []))
            )
    return Draft("class-folders", entries)


def read_bare(source: Source) -> Draft:
    if source.format is None:
        # With no class folders either, any document probably holds the labels.
        documents = [
            file
            for file in unread_files(source)
            if file.suffix.lower() in _DOCUMENTS
            or (file.suffix.lower() == ".txt" and source.tree.folders_of(file))
        ]
        _refuse_to_guess(source, "images", "take every image as the --class", documents)
    if not source.tree.images:
        raise UnreadableError("there are no images here")
    if len(source.names) != 1:
        raise ParameterError(
            f"no labels were found ({_FORMATS}, or a folder a class); "
            f"if every image shows one class, name it with --class; {GOOD_PARTS_HINT}"
        )
    places = _places(source)
    images = source.choose(places, lambda image: places[image][0])
    name = source.declare(source.names[0])
    source.report.warn(
        f"there are no labels: every image counts as {name!r}, a tag-only class; {GOOD_PARTS_HINT}"
    )
    return Draft("images", [Entry(image, tags=frozenset([name])) for image in images])


def _refuse_to_guess(source: Source, format: str, effect: str, suspects: list[Path]) -> None:
    """Raise if any file could be a label, since these readers would accept it and ignore it."""
    files = [source.file] if source.file else sorted({*annotation_files(source), *suspects})
    refuse_foreign(source, [*files[:200], *source.tree.images])
    # Report damage first: it is the likeliest reason that no reader took a file.
    for file in files:
        with source.report.gathering(file):
            if reader := {".json": json_keys, ".csv": read_rows}.get(file.suffix.lower()):
                reader(file)
    source.report.refuse_faults(skippable=False)
    if not source.tree.images:
        return
    if files:
        raise UnreadableError(
            f"{summary(source, files)}: not labels for these images in a known format "
            f"({_FORMATS}); convert them, or give --format {format} to leave them out and {effect}"
        )
    if masks := likely_masks(source):
        raise UnreadableError(
            f"some images look like masks ({summary(source, masks[:3])}), but not in a known "
            "layout; move them to masks/ under their images' names, give --format masks to pair "
            f"them as they are, or give --format {format} to {effect}"
        )


def _places(source: Source) -> dict[Path, tuple[str, str | None]]:
    """Each image's split and class folder, which may come in either order."""
    top = len(Path(os.path.commonpath([image.parent for image in source.tree.images])).parts)
    folders = {image: list(image.parts[top:-1]) for image in source.tree.images}
    splits = {
        image: source.split_of(image.parents[len(names)] / "_") for image, names in folders.items()
    }
    for depth in (0, 1):
        level = {names[depth] for names in folders.values() if len(names) > depth}
        # "train" among other folders is a vehicle class, unless a held-out split is there too.
        roles = {role_of(name) for name in level if is_split(name)}
        if level and (
            all(map(is_split, level)) or {"train", "val"} <= roles or {"train", "test"} <= roles
        ):
            for image, names in folders.items():
                splits[image] = names.pop(depth) if len(names) > depth else UNSPLIT
            break
    return {image: (splits[image], next(iter(names), None)) for image, names in folders.items()}
