"""Lifting images out of JSON gives what parsing all of it would, however it was written."""

import base64
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, JsonValue

from everseg_core.errors import Error
from everseg_service.admission.documents import MAX_JSON_BYTES, MAX_JSON_VALUES, parse_json
from everseg_service.protocols import attachments
from everseg_service.protocols.attachments import Document
from tests.support import code_of


class Anything(BaseModel):
    data: JsonValue = None
    other: JsonValue = None


WRITERS = {
    "plain": lambda file: json.dumps(base64.b64encode(file).decode()),
    "url": lambda file: json.dumps("data:image/png;base64," + base64.b64encode(file).decode()),
    "mime": lambda file: json.dumps(base64.encodebytes(file).decode().replace("\n", "\r\n")),
    "php": lambda file: WRITERS["url"](file).replace("/", r"\/"),
    "dotnet and gson": lambda file: (
        WRITERS["plain"](file).replace("+", r"\u002B").replace("=", r"\u003d")
    ),
}


@pytest.fixture(scope="module", autouse=True)
def small_steps():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attachments, "_STEP", 61)
        yield


@given(st.integers(0, 3000), st.sampled_from(list(WRITERS)))
def test_a_file_is_the_same_from_any_writer(length, writer):
    file = np.random.default_rng(length).bytes(length)
    document = Document(Anything, f'{{"data": {WRITERS[writer](file)}}}'.encode())
    assert document.file(document.fields.data) == file


@pytest.mark.parametrize(
    "text", ["AA==" * 400, "A" * 1601, "_" * 1600, "A" * 1600 + r"\u00"], ids=len
)
def test_damaged_base64_is_refused(text):
    document = Document(Anything, b'{"data": "%s"}' % text.encode())
    assert code_of(lambda: document.file(document.fields.data)) == "unreadable_image"


@given(st.integers(1, 200), st.booleans(), st.sampled_from([None, 0, 2]))
def test_pixels_are_the_same_however_they_are_laid_out(width, nested, indent):
    pixels = np.random.default_rng(width).integers(0, 256, (2, width, 3), np.uint8)
    fields = {"data": (pixels if nested else pixels.ravel()).tolist(), "other": [1]}
    document = Document(Anything, json.dumps(fields, indent=indent).encode(), numbers=b"data")
    assert document.pixels(document.fields.data) == pixels.tobytes()
    assert document.fields.other == [1]


@pytest.mark.parametrize("array", ["[1 2]", "[1,,2]", "[[1,2]", "[256]", "[-1]", "[1.5]", "[]"])
def test_damaged_pixels_are_refused(array):
    with pytest.raises(Error):
        document = Document(Anything, b'{"data": %s}' % array.encode(), numbers=b"data")
        document.pixels(document.fields.data)


@pytest.mark.parametrize(
    "text", ['"data": [1], "', f'"{"A" * 2000}"', "[,{" * MAX_JSON_VALUES], ids=len
)
def test_what_is_inside_a_string_is_only_text(text):
    body = json.dumps({"other": text}).encode()
    assert Document(Anything, body, numbers=b"data").fields.other == text


def test_the_limits_hold_to_the_value_and_the_byte():
    def parse(value):
        return parse_json(Anything, b'{"data":%s}' % json.dumps(value).encode())

    assert len(parse([0] * (MAX_JSON_VALUES - 1)).data) == MAX_JSON_VALUES - 1
    assert code_of(lambda: parse([0] * MAX_JSON_VALUES)) == "too_many_values"
    assert parse(" " * (MAX_JSON_BYTES - 11)).data
    assert code_of(lambda: parse(" " * (MAX_JSON_BYTES - 10))) == "too_large"
