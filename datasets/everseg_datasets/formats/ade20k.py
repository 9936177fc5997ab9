"""ADE20K's scene parsing benchmark: indexed masks in which 0 is void and there is no background."""

import re
from collections.abc import Iterator
from pathlib import Path

from everseg_core.errors import UnreadableError
from everseg_core.names import name_key
from everseg_datasets.label_maps import whole_number
from everseg_datasets.mask_files import Legend, MaskFile
from everseg_datasets.roles import Meaning, Role
from everseg_datasets.source import Draft, Entry, Source
from everseg_datasets.text import read_lines, read_rows


def read(source: Source) -> Draft | None:
    tables = [
        file for file in source.candidates(".txt", ".csv") if file.name.startswith("objectInfo")
    ]
    if not tables:
        return None
    tables.sort(key=lambda file: file.suffix != ".txt")
    with source.report.requiring(tables[0]):
        legend = _read_legend(source, tables[0])
    root = tables[0].parent
    masks = {
        (mask.parent.name, mask.stem): mask
        for mask in source.tree.images
        if mask.parent.parent == root / "annotations"
    }
    source.claim([tables[0], *masks.values()])
    splits = {split for split, _ in masks}
    images = [
        image
        for image in source.tree.images
        if image.parent.parent == root / "images" and image.parent.name in splits
    ]
    entries = []
    for image in source.choose(images, lambda image: image.parent.name):
        if mask := masks.get((image.parent.name, image.stem)):
            entries.append(Entry(image, MaskFile(mask, legend)))
        else:
            source.report.fault(image, "its mask is missing")
    paired = {(image.parent.name, image.stem) for image in images}
    for mask in (mask for key, mask in masks.items() if key not in paired):
        source.report.warn("masks with no image are left out", mask)
    return Draft("ade20k", entries)


def _read_legend(source: Source, file: Path) -> Legend:
    """Read the class table. A class's name is the first of its synonyms that is not yet taken."""
    meanings: dict[int, Meaning] = {0: Role.VOID}
    for number, index, names in _entries(file):
        synonyms = [name.strip() for name in re.split("[,;]", names)]
        taken = {name_key(name) for name in source.classes}
        free = [name for name in synonyms if name_key(name) not in taken]
        value = whole_number(index, 2**16 - 1, number)
        meanings[value] = source.declare(free[0] if free else f"{synonyms[0]} {value}")
    if len(meanings) == 1:
        raise UnreadableError("the file names no classes")
    return Legend(meanings)


def _entries(file: Path) -> Iterator[tuple[int, str, str]]:
    """Yield each line's number, Idx and Name, using the header or else ADE20K's column order."""
    rows = read_rows(file)
    titles = [name_key(title) for title in rows[0][1]] if rows else []
    if {"idx", "name"} <= set(titles):
        index, name = titles.index("idx"), titles.index("name")
        yield from ((n, cells[index], cells[name]) for n, cells in rows if cells != rows[0][1])
        return
    for number, line in read_lines(file):
        cells = line.split(maxsplit=4)
        if cells[0].lower() == "idx":
            continue
        if len(cells) < 5:
            raise UnreadableError(f"line {number} is not Idx, Ratio, Train, Val and Name")
        yield number, cells[0], cells[4].strip('"')
