"""Bodies that hold more than an image: compressed, or in JSON."""

import io
import zlib
from collections.abc import Callable
from typing import TypeVar

from fastapi import Request
from fastapi.concurrency import run_in_threadpool

from everseg_cascade.cascade import Cascade
from everseg_cascade.inference import Inference
from everseg_core.errors import TooLargeError, UnreadableError
from everseg_registry.release import ReleaseRef
from everseg_service.admission.bodies import read_all
from everseg_service.admission.uploads import Allowance
from everseg_service.replica import Replica

Asked = TypeVar("Asked")
T = TypeVar("T")

_ENVELOPE_BYTES = 2**20
_STEP = 4 * 2**20
_ZLIB_WINDOWS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}


async def infer_from_body(
    request: Request,
    replica: Replica,
    unpack: Callable[[bytes], tuple[bytes, Asked]],
    work: Callable[[Cascade, Inference, Asked], T],
    release: ReleaseRef | None,
) -> T:
    """Like `Replica.infer`, where `unpack` splits the body into an image and parameters."""
    asked: list[Asked] = []

    async def read_image() -> bytes:
        image, rest = await run_in_threadpool(unpack, await read_body(request, replica))
        asked.append(rest)
        return image

    return await replica.infer(
        request, read_image, lambda cascade, inference: work(cascade, inference, asked[0]), release
    )


async def read_body(request: Request, replica: Replica) -> bytes:
    """Read and decompress a body. The limit allows for the largest image in base64."""
    max_bytes = replica.settings.limits.max_bytes * 4 // 3 + _ENVELOPE_BYTES
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in {"identity", *_ZLIB_WINDOWS}:
        raise UnreadableError(f"a body may be compressed with gzip or deflate, not {encoding!r}")
    body = await read_all(request, max_bytes)
    if encoding == "identity":
        return body
    return await _inflate(body, encoding, max_bytes, request.state.allowance)


async def _inflate(body: bytes, encoding: str, max_bytes: int, allowance: Allowance) -> bytes:
    """Decompress in steps, so that the limits apply before the memory is taken."""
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
