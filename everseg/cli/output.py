"""Printing for people and for programs. Results go to stdout, and all else to stderr."""

import sys
from collections.abc import Iterable, Sequence

from pydantic_core import to_json


def print_json(document: object) -> None:
    """Print Pydantic models, or plain values that hold them, as JSON."""
    sys.stdout.buffer.write(to_json(document, indent=2) + b"\n")


def printable(text: str) -> str:
    """Escape control characters in users' text, so that a terminal does not obey them."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(text: str) -> None:
    print(printable(text))


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns. Floats get one decimal, and None is a dash."""
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  ".join(map(str.ljust, row, widths)).rstrip())


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.1f}" if isinstance(value, float) else " ".join(str(value).split())
