"""Label files as lines, rows and documents. A file that cannot be parsed raises our own error."""

import csv
import io
import json
import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from everseg_cascade.errors import TooLargeError, UnreadableError

MAX_FILE_BYTES = 2**30

_QUICK_PARSE_BYTES = 16 * 2**20
_TELLING_KEYS = ("images", "annotations", "categories", "shapes", "data", "result")

Model = TypeVar("Model", bound=BaseModel)


def read_bytes(file: Path) -> bytes:
    if file.stat().st_size > MAX_FILE_BYTES:
        raise TooLargeError(f"a label file may be at most {MAX_FILE_BYTES // 2**20} MiB")
    return file.read_bytes()


def read_text(file: Path) -> str:
    try:
        text = read_bytes(file).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UnreadableError("the file is not UTF-8 text; save it as UTF-8") from error
    if "\0" in text:
        raise UnreadableError("the file is not UTF-8 text; save it as UTF-8")
    return text


def read_lines(file: Path) -> Iterator[tuple[int, str]]:
    """Numbered from 1 and stripped, without blank lines and `#` comments."""
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if (line := line.strip()) and not line.startswith("#"):
            yield number, line


def read_rows(file: Path) -> list[tuple[int, list[str]]]:
    """A spreadsheet's numbered rows, all of one width, from the header on and without blanks."""
    text = read_text(file)
    try:
        tables = [_rows(text, delimiter) for delimiter in "\t;,"]
    except csv.Error as error:
        raise UnreadableError(f"the table is malformed: {error}") from error
    # The true delimiter divides the header as well as the rows below it.
    rows = max(tables, key=lambda table: sum(len(cells) > 1 for _, cells in table))
    # Titles, and Excel's `sep=;`, fill one cell above the header.
    start = next((i for i, (_, cells) in enumerate(rows) if sum(map(bool, cells)) > 1), 0)
    rows = rows[start:]
    width = max((i + 1 for _, cells in rows for i, cell in enumerate(cells) if cell), default=0)
    return [(number, (cells + [""] * width)[:width]) for number, cells in rows]


def _rows(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return [(number, cells) for number, cells in rows if any(cells)]


def read_json(file: Path) -> Any:
    try:
        return json.loads(read_bytes(file))
    except UnicodeDecodeError as error:
        raise UnreadableError("the file is not UTF-8 text; save it as UTF-8") from error
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"the file is not valid JSON: {error}") from error


def json_keys(file: Path) -> frozenset[str]:
    """Enough of the keys of a document, or of its first item, to tell its format."""
    if file.stat().st_size > _QUICK_PARSE_BYTES:
        with file.open("rb") as raw, mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return frozenset(key for key in _TELLING_KEYS if data.find(f'"{key}"'.encode()) >= 0)
    document = read_json(file)
    first = document[0] if isinstance(document, list) and document else document
    return frozenset(first if isinstance(first, dict) else ())


def parse(model: type[Model], value: object) -> Model:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the value"
        raise UnreadableError(f"{where}: {first['msg'].lower()}") from error
