"""Parsing a client's JSON. Its size is checked first, since parsing multiplies it."""

import re
from typing import TypeVar

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ValidationError

from everseg_core.errors import ParameterError, TooLargeError, UnreadableError
from everseg_service.admission.bodies import read_all

M = TypeVar("M", bound=BaseModel)

MAX_JSON_BYTES = 4 * 2**20
MAX_JSON_VALUES = 2**15

_QUOTES_A_VALUE = 8
"""A key and a string value take four quotes. Twice that allows for quotes inside text."""
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


async def read_json(request: Request, model: type[M]) -> M:
    """Read and validate the JSON body of one of our own routes.

    Routes declare no body, since FastAPI would read one of any size before it checks the token.
    """
    text = await read_all(request, MAX_JSON_BYTES)
    try:
        return await run_in_threadpool(parse_json, model, text, strict=False)
    except UnreadableError as error:
        raise ParameterError(str(error)) from error


def parse_json(
    model: type[M], text: bytes, max_values: int = MAX_JSON_VALUES, *, strict: bool = True
) -> M:
    check_strings(text, max_values)
    too_long = len(text) > MAX_JSON_BYTES
    structure = text if too_long else _STRING.sub(b"", text)
    if sum(map(structure.count, (b",", b"[", b"{"))) > max_values:
        raise _too_many(max_values)
    if too_long:
        limit = f"{MAX_JSON_BYTES >> 20} MiB"
        raise TooLargeError(f"apart from its images, the JSON is over the limit of {limit}")
    try:
        return model.model_validate_json(text, strict=strict or None)
    except ValidationError as error:
        fault = error.errors(include_input=False, include_url=False, include_context=False)[0]
        if fault["type"] == "json_invalid":
            raise UnreadableError(f"body: {fault['msg']}") from error
        place = ".".join(str(part)[:80] for part in ("body", *fault["loc"]))
        raise ParameterError(f"{place}: {fault['msg']}") from error


def check_strings(text: bytes, max_values: int) -> None:
    """Limit the number of quotes, to bound the time of any search that starts at each one."""
    if text.count(b'"') > _QUOTES_A_VALUE * max_values:
        raise _too_many(max_values)


def _too_many(max_values: int) -> ParameterError:
    message = f"the JSON is over the limit of {max_values:,} values"
    return ParameterError(message, code="too_many_values")
