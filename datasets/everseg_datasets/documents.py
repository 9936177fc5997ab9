"""Parsing JSON, XML and YAML label files, with limits: parsed values are far larger than text."""

import json
import mmap
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar
from xml.etree import ElementTree

import yaml
from pydantic import BaseModel, ValidationError

from everseg_core.errors import TooLargeError, UnreadableError
from everseg_datasets.text import NOT_UTF8, check_length, read_bytes

MAX_STREAMED_BYTES = 2**30
MAX_ITEMS = 2_000_000
MAX_ITEM_LENGTH = 2**24
MAX_DOCUMENT_BYTES = 128 * 2**20
MAX_VALUES = 5_000_000
MAX_YAML_BYTES = 2**20

_QUICK_PARSE_BYTES = 4 * 2**20
_FORMAT_KEYS = ("images", "annotations", "categories", "shapes", "data", "result")
_WINDOW = 2**20
_SPACE = re.compile(r"[ \t\r\n]*")

M = TypeVar("M", bound=BaseModel)


def read_json(file: Path) -> Any:
    data = _read_document(file, b",", b"[", b"{")
    with _parsing_json():
        return json.loads(data)


def json_items(file: Path) -> Iterator[tuple[str | None, Any]]:
    """Stream a JSON list's items, or the items of each list in an object with that list's key."""
    check_length(file, MAX_STREAMED_BYTES)
    with file.open("rb") as raw:
        encoding = json.detect_encoding(raw.read(4))  # As `json.loads` does.
    with _parsing_json(), file.open(encoding=encoding) as text:
        for count, item in enumerate(_JsonStream(text).items()):
            if count == MAX_ITEMS:
                raise TooLargeError(f"the file is over the limit of {MAX_ITEMS:,} items")
            yield item


def json_keys(file: Path) -> frozenset[str]:
    """The keys of a document, or of its first item, as far as needed to tell its format."""
    if file.stat().st_size > _QUICK_PARSE_BYTES:
        with file.open("rb") as raw, mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ) as data:
            encoding = json.detect_encoding(data[:4]).removesuffix("-sig")
            mark = len("".encode(encoding))
            quoted = {key: f'"{key}"'.encode(encoding)[mark:] for key in _FORMAT_KEYS}
            return frozenset(key for key, text in quoted.items() if data.find(text) >= 0)
    document = read_json(file)
    first = document[0] if isinstance(document, list) and document else document
    return frozenset(first if isinstance(first, dict) else ())


def read_xml(file: Path) -> ElementTree.Element:
    data = _read_document(file, b"<", b"=")
    # ElementTree loads no external entities, but internal ones would evade the limit on values.
    if b"<!ENTITY" in data.replace(b"\0", b""):
        raise UnreadableError("the XML defines entities, which no annotation tool does")
    try:
        return ElementTree.fromstring(data.lstrip(b" \t\r\n"))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UnreadableError(f"the file is not valid XML: {error}") from error


def xml_root(file: Path) -> str | None:
    """The root tag's name, which tells the format. Works on a file that is damaged further on."""
    try:
        with file.open("rb") as opened:
            match = re.search(rb"<([A-Za-z][\w.-]*)", opened.read(4096).replace(b"\0", b""))
    except OSError:
        return None
    return match[1].decode() if match else None


def read_yaml(file: Path) -> Any:
    try:
        # BaseLoader keeps scalars as text, so that a class called "no" is not False.
        return yaml.load(read_bytes(file, MAX_YAML_BYTES), yaml.BaseLoader)
    except yaml.reader.ReaderError as error:
        raise UnreadableError(NOT_UTF8) from error
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise UnreadableError(f"the file is not valid YAML: {cause}") from error


def parse(model: type[M], value: object) -> M:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the value"
        raise UnreadableError(f"{where}: {first['msg'].lower()}") from error


def _read_document(file: Path, *signs: bytes) -> bytes:
    """Read a file within limits. Each occurrence of one of `signs` counts as one value."""
    data = read_bytes(file, MAX_DOCUMENT_BYTES)
    if sum(map(data.count, signs)) > MAX_VALUES:
        raise TooLargeError(f"the file is over the limit of {MAX_VALUES:,} values")
    return data


@contextmanager
def _parsing_json() -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise UnreadableError(NOT_UTF8) from error
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"the file is not valid JSON: {error}") from error


class _JsonStream:
    """Runs the standard JSON decoder on a moving window.

    Streaming parsers refuse the NaN that Python writes, and do not limit an item's size or depth.
    """

    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self._decode = json.JSONDecoder().raw_decode
        self._text = ""
        self._at = self._dropped = 0

    def items(self) -> Iterator[tuple[str | None, Any]]:
        if self._peek() == "[":
            yield from ((None, self._value()) for _ in self._members("[", "]"))
        else:
            for _ in self._members("{", "}"):
                key = str(self._value())
                self._take(":")
                if self._peek() == "[":
                    yield from ((key, self._value()) for _ in self._members("[", "]"))
                else:
                    yield None, self._value()
        if self._peek():
            raise ValueError(f"extra data at character {self._dropped + self._at}")

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        if self._peek() != closing:
            yield
            while self._peek() == ",":
                self._at += 1
                yield
        self._take(closing)

    def _take(self, sign: str) -> None:
        if self._peek() != sign:
            raise ValueError(f"expected {sign!r} at character {self._dropped + self._at}")
        self._at += 1

    def _peek(self) -> str:
        while True:
            if space := _SPACE.match(self._text, self._at):
                self._at = space.end()
            if self._at < len(self._text) or not self._extend():
                return self._text[self._at : self._at + 1]

    def _value(self) -> Any:
        self._peek()
        while True:
            # A value that ends or fails near the window's edge may only be incomplete.
            edge = len(self._text) - 16
            try:
                value, end = self._decode(self._text, self._at)
            except json.JSONDecodeError as error:
                position = self._dropped + error.pos
                cut = error.pos >= edge or error.msg.startswith("Unterminated")
                if not (cut and self._extend()):
                    raise ValueError(f"{error.msg}: character {position}") from error
            else:
                if end < edge or not self._extend():
                    self._at = end
                    return value

    def _extend(self) -> bool:
        held = len(self._text) - self._at
        if held >= MAX_ITEM_LENGTH:
            raise TooLargeError(f"an item is over the limit of {MAX_ITEM_LENGTH:,} characters")
        if more := self._file.read(min(max(_WINDOW, held), MAX_ITEM_LENGTH - held)):
            self._text = self._text[self._at :] + more
            self._dropped, self._at = self._dropped + self._at, 0
        return bool(more)
