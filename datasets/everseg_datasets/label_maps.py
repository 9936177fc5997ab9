"""Label maps, which name the values of masks: lists of names, or tables of indices or colours."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from everseg_core.errors import ConflictError, Error, UnreadableError
from everseg_core.names import name_key
from everseg_datasets.accounting import head
from everseg_datasets.documents import read_json, read_yaml
from everseg_datasets.mask_files import colour
from everseg_datasets.roles import Meaning, role_named
from everseg_datasets.source import Source
from everseg_datasets.text import read_all_lines, read_lines, read_rows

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
    """Empty for a blank line, which still takes up an index."""
    index: int | None = None
    colour: int | None = None


def is_label_map(file: Path) -> bool:
    suffix = file.suffix.lower()
    return suffix == ".names" or (suffix in _SUFFIXES and _FILE_STEM.search(file.stem) is not None)


def find_configs(source: Source) -> dict[Path, dict[str, Any]]:
    """Find Ultralytics' `data.yaml` under any file name: the YAML files that have `names`."""
    configs = {}
    for file in (
        source.candidates(".yaml", ".yml")
        if source.file
        else source.tree.with_suffix(".yaml", ".yml")
    ):
        try:
            with source.report.requiring(file):
                config = read_yaml(file)
        except Error:
            if file == source.file or "names" in head(file):
                raise
        else:
            if isinstance(config, dict) and "names" in config:
                configs[file] = config
    return configs


def nearest_maps(maps: Sequence[Path], files: Iterable[Path]) -> dict[tuple[Path, ...], list[Path]]:
    """Group `files` by their label maps: those in the nearest folder above that has any."""
    by_folder: dict[Path, list[Path]] = defaultdict(list)
    for file in maps:
        by_folder[file.parent].append(file)

    @cache
    def maps_above(folder: Path) -> tuple[Path, ...]:
        return next((tuple(by_folder[f]) for f in (folder, *folder.parents) if f in by_folder), ())

    groups = defaultdict(list)
    for file in files:
        groups[maps_above(file.parent)].append(file)
    return dict(groups)


def agreed_map(
    source: Source, maps: Sequence[Path], read: Callable[[Path], list[Row]]
) -> tuple[Path, list[Row]]:
    """Read several maps for the same files and return the fullest. Raise if they disagree."""
    tables, failures = {}, []
    for file in sorted(maps, key=lambda file: -file.stat().st_size):
        try:
            with source.report.requiring(file):
                tables[file] = read(file)
        except Error as error:
            failures.append(error)  # If another map is readable, this one is reported as unread.
    if not tables:
        raise failures[0]
    fullest = max(
        tables, key=lambda f: (any(r.colour is not None for r in tables[f]), len(tables[f]))
    )
    for file, rows in tables.items():
        if clash := _clash(tables[fullest], rows):
            raise ConflictError(
                f"the label maps {source.report.show(fullest)} and {source.report.show(file)} "
                f"disagree ({clash}); remove one, or give the right one's path as the dataset"
            )
    source.claim(tables)
    return fullest, tables[fullest]


def meanings_of(source: Source, rows: Sequence[Row]) -> list[Meaning | None]:
    """Declare the rows' classes, and return each row's meaning, or None for a blank row."""
    meanings = [source.meaning(row.name) if row.name else None for row in rows]
    values: dict[Meaning | None, tuple[int | None, int | None]] = {}
    for position, (row, meaning) in enumerate(zip(rows, meanings, strict=True)):
        value = (position, None) if row.index is None is row.colour else (row.index, row.colour)
        if isinstance(meaning, str) and values.setdefault(meaning, value) != value:
            source.report.warn("values that have the same name are merged", meaning)
        if row.name.startswith("#"):
            source.report.warn("in a list of names, a line with # is a class too", row.name)
    return meanings


def listed_names(file: Path) -> list[Row]:
    """Read a plain list, in which line N names class N, whatever it holds."""
    names = [line.strip() for line in read_all_lines(file)]
    while names and not names[-1]:
        names.pop()
    if not names:
        raise UnreadableError("the file names no classes")
    return [Row(name) for name in names]


def config_names(config: dict[str, Any]) -> list[Row]:
    names = config["names"]
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        re.fullmatch(r"\d{1,8}", index) and isinstance(name, str) for index, name in names.items()
    ):
        raise UnreadableError("`names` must be a list of names, or map indices to names")
    return [Row(names[index].strip(), int(index)) for index in sorted(names, key=int)]


def _clash(first: Sequence[Row], second: Sequence[Row]) -> str | None:
    """Describe a value that two maps name differently. Plain lists may start at 0 or at 1."""

    def readings(rows: Sequence[Row]) -> list[dict[tuple[str, int | None], str]]:
        if all(row.index is None and row.colour is None for row in rows):
            starts = [0] if role_named(rows[0].name) else [0, 1]
            return [{("index", i): row.name for i, row in enumerate(rows, s)} for s in starts]
        colours = {("colour", row.colour): row.name for row in rows if row.colour is not None}
        return [colours | {("index", row.index): row.name for row in rows if row.index is not None}]

    def key(name: str) -> Meaning:
        return role_named(name) or name_key(name)

    clashes = []
    for a in readings(first):
        for b in readings(second):
            shared = [value for value in a if value in b and a[value] and b[value]]
            differing = [f"{a[v]!r} or {b[v]!r}" for v in shared if key(a[v]) != key(b[v])]
            if shared and not differing:
                return None
            clashes += differing
    return next(iter(clashes), None)


def read_label_map(file: Path) -> list[Row]:
    read = {".csv": _read_table, ".tsv": _read_table, ".json": _read_document}
    read |= dict.fromkeys([".yaml", ".yml"], _read_config)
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
    rows = listed_names(file)
    return rows[1:] if rows[0].name == "__ignore__" else rows


def _read_config(file: Path) -> list[Row]:
    """Read an Ultralytics semantic config: 0 is a normal class, and `label_mapping` renumbers."""
    config = read_yaml(file)
    rows = config_names(config)
    if isinstance(mapping := config.get("label_mapping"), dict):
        names = {str(row.index): row.name for row in rows}
        mapped = {
            int(v): names.get(str(to), "ignore") for v, to in mapping.items() if v.isdecimal()
        }
        rows = [row for row in rows if row.index not in mapped]
        return rows + [Row(name, value) for value, name in mapped.items()]
    # With one class, the masks are binary.
    return [Row(rows[0].name)] if len(rows) == 1 and rows[0].index == 0 else rows


def _read_table(file: Path) -> list[Row]:
    rows = read_rows(file)
    if not rows:
        return []
    (_, header), *body = rows
    columns = _columns(header)
    if "name" not in columns:
        raise UnreadableError("the table needs a header: name and id, or name, r, g and b")
    return [
        _row({key: cells[position] for key, position in columns.items()}, number)
        for number, cells in body
        if cells != header
    ]


def _read_document(file: Path) -> list[Row]:
    """Read a JSON map: a list of names or objects, `id2label`, or names mapped to values."""
    document = read_json(file)
    if isinstance(document, dict) and isinstance(document.get("id2label"), dict):
        document = document["id2label"]
    elif isinstance(document, dict):
        lists = (document.get(key) for key in ("classes", "labels", "categories"))
        document = next((one for one in lists if isinstance(one, list)), document)
    if isinstance(document, list) and document and all(isinstance(o, dict) for o in document):
        return [_object_row(one, number) for number, one in enumerate(document, 1)]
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
    return sorted(rows, key=lambda row: row.index or 0)  # An object's keys have no order.


def _object_row(fields: dict[str, Any], number: int) -> Row:
    titles = list(fields)
    cells = {key: str(fields[titles[position]]) for key, position in _columns(titles).items()}
    if "name" not in cells:
        raise UnreadableError(f"class {number} has no name or title")
    if "shape" in fields:  # Supervisely's ids are those of its database.
        cells.pop("index", None)
    return _row(cells, number)


def _columns(header: Sequence[str]) -> dict[str, int]:
    """The position in `header` of each of `_COLUMNS` that it has."""
    titles = [re.sub(r"[\W_]", "", title.lower()) for title in header]
    return {
        key: position
        for key, pattern in _COLUMNS.items()
        for position, title in enumerate(titles)
        if title and re.fullmatch(pattern, title)
    }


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
        raise UnreadableError(f"line {number}: a colour must be three numbers (RGB) or #rrggbb")
    return Row(
        cells["name"],
        whole_number(cells["index"], 2**24 - 1, number) if "index" in cells else None,
        colour(*(whole_number(channel, 255, number) for channel in channels)) if channels else None,
    )


def whole_number(text: str, highest: int, number: int) -> int:
    """Parse an integer, also in spreadsheet forms (128.00, 1.28E+02). 1.000 is ambiguous."""
    number_like = re.fullmatch(r"\+?\d{1,8}([.,]0{1,2})?|\d([.,]\d+)?[eE]\+0?\d", text)
    value = float(text.replace(",", ".")) if number_like else -1.0
    if not (value.is_integer() and 0 <= value <= highest):
        raise UnreadableError(f"line {number}: {text!r} is not a whole number from 0 to {highest}")
    return int(value)
