"""The files that name the values of masks: lists of names, and tables of indices or colours."""

import re
from dataclasses import dataclass
from pathlib import Path

from everseg_cascade.errors import UnreadableError
from everseg_datasets.mask_files import colour
from everseg_datasets.source import Source
from everseg_datasets.text import read_json, read_lines, read_rows

_FILE_STEM = re.compile(r"class|label|colou?r|categor|palette|legend|names", re.IGNORECASE)
_SUFFIXES = (".txt", ".csv", ".tsv", ".names", ".json")

_RGB = r"(?P<r>\d{1,3})[\s,]+(?P<g>\d{1,3})[\s,]+(?P<b>\d{1,3})"
_LINES = [
    re.compile(rf"(?P<name>.+?)\s*:\s*(?:{_RGB})?\s*:[^:]*:[^:]*"),  # CVAT
    re.compile(rf"{_RGB}\s+(?P<name>.+)"),  # CamVid
    re.compile(rf"(?P<name>.+?)[\s,:]+{_RGB}"),
    re.compile(r"(?P<index>\d{1,8})\s*[\s:,=]\s*(?P<name>.+)"),
]
_COLUMNS = {
    "name": r"(class|label|category)?(name|names|title)|class|label|category",
    "index": r"(class|label|category|pixel)?(id|idx|index|value)",
    "r": r"r|red",
    "g": r"g|green",
    "b": r"b|blue",
    "colour": r"(rgb|hex)?(colou?r)?(rgb|hex)?",
}


@dataclass(frozen=True)
class Row:
    name: str
    index: int | None = None
    colour: int | None = None


def is_label_map(file: Path) -> bool:
    suffix = file.suffix.lower()
    return suffix == ".names" or (suffix in _SUFFIXES and _FILE_STEM.search(file.stem) is not None)


def find_label_map(source: Source, mask: Path) -> Path | None:
    """The one that the user named, else the nearest above `mask`, else the fullest there."""
    files = [
        file
        for file in source.tree.with_suffix(*_SUFFIXES)
        if is_label_map(file) and mask.is_relative_to(file.parent)
    ]
    with source.report.requiring(source.tree.root):
        return max(
            files, key=lambda f: (f == source.file, len(f.parts), f.stat().st_size), default=None
        )


def read_label_map(file: Path) -> list[Row]:
    read = {".csv": _read_table, ".tsv": _read_table, ".json": _read_document}
    rows = read.get(file.suffix.lower(), _read_list)(file)
    if not rows:
        raise UnreadableError("the file names no classes")
    for values in ([row.index for row in rows], [row.colour for row in rows]):
        owners: dict[int, str] = {}
        for row, value in zip(rows, values, strict=True):
            if value is not None and owners.setdefault(value, row.name) != row.name:
                raise UnreadableError(f"{owners[value]!r} and {row.name!r} have the same value")
    return rows


def _read_list(file: Path) -> list[Row]:
    lines = list(read_lines(file))
    for pattern in _LINES:
        matches = {number: pattern.fullmatch(line) for number, line in lines}
        misfits = [number for number, match in matches.items() if match is None]
        if not misfits:
            return [_row(match.groupdict(), number) for number, match in matches.items() if match]
        if len(misfits) <= len(lines) / 2:
            raise UnreadableError(f"line {misfits[0]} is not in the form of the other lines")
    # LabelMe's lists start with a name for -1, which no mask holds.
    return [Row(line) for _, line in lines if line != "__ignore__"]


def _read_table(file: Path) -> list[Row]:
    rows = read_rows(file)
    if not rows:
        return []
    (_, header), *body = rows
    titles = [re.sub(r"[\W_]", "", title.lower()) for title in header]
    columns = {
        key: position
        for key, pattern in _COLUMNS.items()
        for position, title in enumerate(titles)
        if title and re.fullmatch(pattern, title)
    }
    if "name" not in columns:
        raise UnreadableError("the table needs a header: name and id, or name, r, g and b")
    return [
        _row({key: cells[position] for key, position in columns.items()}, number)
        for number, cells in body
        if cells != header
    ]


def _read_document(file: Path) -> list[Row]:
    """A list of names, Hugging Face's `id2label`, or names mapped to indices or colours."""
    document = read_json(file)
    if isinstance(document, list) and all(isinstance(name, str) for name in document):
        return [Row(name) for name in document]
    if not isinstance(document, dict):
        raise UnreadableError("expected a list of names, or an object of indices and names")
    rows = []
    for number, (key, value) in enumerate(document.items(), 1):
        if key.isdecimal() and isinstance(value, str):
            rows.append(_row({"index": key, "name": value}, number))
        else:
            kind = "index" if isinstance(value, int) else "colour"
            rows.append(_row({"name": key, kind: str(value)}, number))
    return rows


def _row(cells: dict[str, str], number: int) -> Row:
    if not cells["name"]:
        raise UnreadableError(f"line {number} has no class name")
    channels = [cells[key] for key in "rgb" if cells.get(key) is not None]
    if not channels and (text := cells.get("colour")):
        digits = re.fullmatch(r"#?([0-9a-fA-F]{6})", text)
        channels = re.split(r"[\s,]+", text.strip("()[] "))
        if digits:
            channels = [str(channel) for channel in bytes.fromhex(digits[1])]
    if len(channels) not in {0, 3}:
        raise UnreadableError(f"line {number}: a colour is red, green and blue, or #rrggbb")
    return Row(
        cells["name"],
        _whole(cells["index"], 2**24 - 1, number) if "index" in cells else None,
        colour(*(_whole(channel, 255, number) for channel in channels)) if channels else None,
    )


def _whole(text: str, highest: int, number: int) -> int:
    match = re.fullmatch(r"\+?(\d{1,8})(?:[.,]0{1,2})?", text)
    if match is None or int(match[1]) > highest:
        raise UnreadableError(f"line {number}: {text!r} is not a whole number from 0 to {highest}")
    return int(match[1])
