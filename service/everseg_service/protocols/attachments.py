"""Images inside JSON. They are cut out before parsing, so that the parsed part stays small."""

import binascii
import io
import json
import re
import secrets
from collections.abc import Iterator
from typing import Generic

from everseg_core.errors import ParameterError, TooLargeError, UnreadableError
from everseg_service.admission.documents import (
    MAX_JSON_BYTES,
    MAX_JSON_VALUES,
    M,
    check_strings,
    parse_json,
)

MAX_TEXT_LENGTH = 1000
"""The limit for a text field. An image's placeholder is longer, so it fails in such a field."""
MAX_JSON_NUMBERS = 2**23
"""The limit for one tensor, in a request or a response."""

_STEP = 2**18
_LONG_BASE64 = rb'"(?<!\\")(?P<base64>(?:data:[\w\\/;=+.-]{0,200},)?[\w+/=\\]{1024,}+(?<!\\))"'
_NUMBERS = rb'"%s"\s*+:\s*+(?P<numbers>\[[][\d,\s]*\])(?=\s*+(?:\}|,\s*+"))'
_UNBRACKETED = bytes.maketrans(b"[]", b"  ")
_WHOLE_ESCAPES = re.compile(rb"(?:[^\\]++|\\u....|\\[^u])*+")


class Document(Generic[M]):
    """Parsed JSON, in whose `fields` each long base64 string is a short placeholder.

    Each integer array under the key `numbers` likewise becomes `[placeholder]`.
    """

    def __init__(
        self,
        model: type[M],
        text: bytes,
        *,
        numbers: bytes | None = None,
        max_values: int = MAX_JSON_VALUES,
    ) -> None:
        check_strings(text, max_values)
        self._lifted: dict[str, memoryview] = {}
        self.fields = parse_json(model, self._lift(text, numbers), max_values)

    def file(self, text: str) -> bytes:
        """Decode a string of `fields`: base64 or a `data:` URL, with or without line breaks."""
        file, left = io.BytesIO(), ""
        try:
            pieces = _unescaped(self._lifted[text]) if text in self._lifted else [text]
            for index, piece in enumerate(pieces):
                if index == 0 and piece.startswith("data:"):
                    piece = piece.partition(",")[2]
                left += piece.replace("\n", "").replace("\r", "")
                # The last group is held back, so that padding is refused anywhere but at the end.
                whole = max(len(left) - 1, 0) // 4 * 4
                if "=" in left[:whole]:
                    raise ValueError("padding before the end")
                file.write(binascii.a2b_base64(left[:whole], strict_mode=True))
                left = left[whole:]
            file.write(binascii.a2b_base64(left, strict_mode=True))
        except ValueError as error:
            cause = "an image in JSON is its file's bytes in base64, not a path or a URL"
            raise UnreadableError(cause, code="unreadable_image") from error
        return file.getvalue()

    def pixels(self, array: list[object]) -> bytes:
        """Decode an array of `fields`, flat or nested, into bytes."""
        try:
            match array:
                case [str(text)] if self.holds_numbers(text):
                    return _numbers_to_bytes(self._lifted[text])
            raise ValueError("not an array of whole numbers")
        except ValueError as error:
            raise ParameterError("UINT8 data must be whole numbers from 0 to 255") from error

    def holds_numbers(self, text: str) -> bool:
        return self._lifted.get(text, b"")[:1] == b"["

    def _lift(self, text: bytes, numbers: bytes | None) -> bytes:
        pattern = _LONG_BASE64 + (b"|" + _NUMBERS % numbers if numbers else b"")
        view, nonce = memoryview(text), secrets.token_hex(8)
        rest, position = bytearray(), 0
        for found in re.finditer(pattern, text):
            start, end = found.span(found.lastgroup or 0)
            if len(rest) + start - position > MAX_JSON_BYTES:
                return text  # which `parse_json` refuses
            name = f"data:,{nonce}-{start}"
            if found.lastgroup == "base64":
                stand_in = name = name.ljust(MAX_TEXT_LENGTH + 1, "-")
            else:
                stand_in = f'["{name}"]'
            self._lifted[name] = view[start:end]
            rest += bytes(view[position:start]) + stand_in.encode()
            position = end
        if len(rest) + len(text) - position > MAX_JSON_BYTES:
            return text
        return bytes(rest + view[position:])


def _unescaped(string: memoryview) -> Iterator[str]:
    """Unescape the content of a JSON string, a piece at a time."""
    while string:
        whole = _WHOLE_ESCAPES.match(string[:_STEP])
        if whole is None or not whole.end():
            raise ValueError("a broken escape")
        yield json.loads(b'"%s"' % string[: whole.end()])
        string = string[whole.end() :]


def _numbers_to_bytes(array: memoryview) -> bytes:
    values, left, depth = io.BytesIO(), b"", 0
    for start in range(0, len(array), _STEP):
        piece = bytes(array[start : start + _STEP])
        depth += piece.count(b"[") - piece.count(b"]")
        whole, comma, left = (left + piece.translate(_UNBRACKETED)).rpartition(b",")
        if len(left) > _STEP:
            raise ValueError("no number is so long")
        if comma:
            values.write(bytes(json.loads(b"[%s,0]" % whole)[:-1]))
        if values.tell() >= MAX_JSON_NUMBERS:
            cause = f"the pixels are over the limit of {MAX_JSON_NUMBERS:,} values in JSON"
            raise TooLargeError(f"{cause}; send them as binary data, or send the image's file")
    if depth:
        raise ValueError("unbalanced brackets")
    values.write(bytes([int(left)]))
    return values.getvalue()
