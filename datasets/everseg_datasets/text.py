"""Reading label files as lines or table rows, within limits."""

import csv
import io
import re
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from everseg_core.errors import TooLargeError, UnreadableError

MAX_TEXT_BYTES = 64 * 2**20
MAX_LINES = 1_000_000
MAX_LINE_LENGTH = 2**22
MAX_CELLS = 20_000_000
MAX_COLUMNS = 20_000

NOT_UTF8 = "the file is not UTF-8 text; save it as UTF-8"

_PROBED_ROWS = 200

Rows = list[tuple[int, list[str]]]


def read_bytes(file: Path, limit: int) -> bytes:
    check_length(file, limit)
    return file.read_bytes()


def check_length(file: Path, limit: int) -> None:
    if file.stat().st_size > limit:
        raise TooLargeError(f"the limit for a file of this kind is {limit // 2**20:,} MiB")


def read_all_lines(file: Path) -> list[str]:
    """Every line as it is, blank or not, without its ending."""
    try:
        text = read_bytes(file, MAX_TEXT_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UnreadableError(NOT_UTF8) from error
    if "\0" in text:
        raise UnreadableError(NOT_UTF8)
    # Python's csv module ends lines with \r\r\n on Windows, unless it is told not to.
    lines = re.split(r"\r{0,2}\n|\r", text, maxsplit=MAX_LINES + 1)
    if len(lines) > MAX_LINES + 1:
        raise TooLargeError(f"the file is over the limit of {MAX_LINES:,} lines")
    if max(map(len, lines)) > MAX_LINE_LENGTH:
        raise TooLargeError(f"a line is over the limit of {MAX_LINE_LENGTH:,} characters")
    return lines


def read_lines(file: Path) -> Iterator[tuple[int, str]]:
    """Yield stripped lines, numbered from 1, without blank lines and `#` comments."""
    for number, line in enumerate(read_all_lines(file), 1):
        if (line := line.strip()) and not line.startswith("#"):
            yield number, line


def read_rows(file: Path) -> Rows:
    """A table's numbered rows from the header on, padded to one width, without blank rows."""
    text = "\n".join(read_all_lines(file))

    def divided(delimiter: str) -> int:
        """Count the rows that a delimiter splits. The right one splits the header too."""
        return sum(len(cells) > 1 for _, cells in islice(_rows(text, delimiter), _PROBED_ROWS))

    rows: Rows = []
    width = 0
    try:
        for number, cells in _rows(text, max("\t;,", key=divided)):
            while not cells[-1]:
                cells.pop()
            rows.append((number, list(map(sys.intern, cells))))
            width = max(width, len(cells))
            if width * len(rows) > MAX_CELLS:
                raise TooLargeError(f"the table is over the limit of {MAX_CELLS:,} cells")
    except csv.Error as error:
        raise UnreadableError(f"the table is malformed: {error}") from error
    # Skip one-cell rows above the header, such as titles and Excel's `sep=;`.
    start = next((i for i, (_, cells) in enumerate(rows) if sum(map(bool, cells)) > 1), 0)
    for _, cells in rows:
        cells += [""] * (width - len(cells))
    return rows[start:]


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        if len(row) > MAX_COLUMNS:
            raise TooLargeError(
                f"line {reader.line_num} is over the limit of {MAX_COLUMNS:,} columns"
            )
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells
