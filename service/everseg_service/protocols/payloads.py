"""Bodies that hold more than an image: compressed, in JSON, or with the image in base64."""

import base64
import io
import zlib
from collections.abc import Callable
from typing import TypeVar

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ValidationError

from everseg_cascade.cascade import Cascade
from everseg_cascade.errors import ParameterError, TooLargeError, UnreadableError
from everseg_cascade.images.photo import Photo
from everseg_registry.release import ReleaseRef
from everseg_service.admission.bodies import limited
from everseg_service.admission.uploads import Allowance
from everseg_service.replica import Replica

Model = TypeVar("Model", bound=BaseModel)
Asked = TypeVar("Asked")
Answer = TypeVar("Answer")

MAX_JSON_VALUES = 2**23
"""A parsed number takes tens of times the memory of its text."""

_ENVELOPE_BYTES = 2**20
_STEP = 4 * 2**20
_ZLIB_WINDOWS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}


async def infer_from_body(
    request: Request,
    replica: Replica,
    unpack: Callable[[bytes], tuple[bytes, Asked]],
    work: Callable[[Cascade, Photo, Asked], Answer],
    release: ReleaseRef | None,
) -> Answer:
    """`Replica.infer`, where `unpack` splits the body into an image and what is asked of it."""
    asked: list[Asked] = []

    async def read_image() -> bytes:
        image, rest = await run_in_threadpool(unpack, await read_body(request, replica))
        asked.append(rest)
        return image

    return await replica.infer(
        request, read_image, lambda cascade, photo: work(cascade, photo, asked[0]), release
    )


async def read_body(request: Request, replica: Replica) -> bytes:
    """The inflated body, with room for the largest image in base64."""
    max_bytes = replica.settings.limits.max_bytes * 4 // 3 + _ENVELOPE_BYTES
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in {"identity", *_ZLIB_WINDOWS}:
        raise UnreadableError(f"a body may be compressed with gzip or deflate, not {encoding!r}")
    body = await limited(request, max_bytes).body()
    if encoding == "identity":
        return body
    return await _inflate(body, encoding, max_bytes, request.state.allowance)


async def _inflate(body: bytes, encoding: str, max_bytes: int, allowance: Allowance) -> bytes:
    """A step at a time, so that the limits stop it before the memory is taken."""
    stream, inflated = zlib.decompressobj(_ZLIB_WINDOWS[encoding]), io.BytesIO()
    try:
        while not stream.eof and (step := await run_in_threadpool(stream.decompress, body, _STEP)):
            body = stream.unconsumed_tail
            inflated.write(step)
            if inflated.tell() > max_bytes:
                limit = f"{max_bytes / 2**20:.0f} MiB"
                raise TooLargeError(f"the body inflates past the limit of {limit}")
            allowance.grow_to(inflated.tell())
    except zlib.error as error:
        raise UnreadableError(f"the body is not valid {encoding}") from error
    if not stream.eof or stream.unused_data:
        raise UnreadableError(f"the body is not one whole {encoding} stream")
    return inflated.getvalue()


def parse_json(model: type[Model], text: bytes) -> Model:
    if sum(map(text.count, (b",", b"[", b"{"))) > MAX_JSON_VALUES:
        raise TooLargeError(f"the JSON is over the limit of {MAX_JSON_VALUES:,} values")
    try:
        return model.model_validate_json(text, strict=True)
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        if fault["type"] == "json_invalid":
            raise UnreadableError(f"body: {fault['msg']}") from error
        place = ".".join(map(str, ("body", *fault["loc"])))
        raise ParameterError(f"{place}: {fault['msg']}") from error


def base64_to_bytes(text: str) -> bytes:
    """Bare base64 or a `data:` URL, with or without line breaks."""
    encoded = text.partition(",")[2] if text.startswith("data:") else text
    try:
        return base64.b64decode(encoded.replace("\n", "").replace("\r", ""), validate=True)
    except ValueError as error:
        cause = "an image in JSON is its file's bytes in base64, not a path or a URL"
        raise UnreadableError(cause, code="unreadable_image") from error
