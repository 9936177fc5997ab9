"""Reading an upload, raw or as a multipart field, and stopping as soon as it passes its limit."""

from typing import Any

from fastapi import Request
from starlette.datastructures import UploadFile
from starlette.types import Message

from everseg_cascade.errors import ParameterError, TooLargeError

_FORM_OVERHEAD = 2**16


def limited(request: Request, max_bytes: int) -> Request:
    """The same request, with a body that raises once it is longer than `max_bytes`."""
    too_large = TooLargeError(f"the upload is over the limit of {max_bytes / 2**20:.0f} MiB")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        if received > max_bytes:
            raise too_large
        return message

    return Request(request.scope, receive)


async def read_upload(request: Request, field: str, max_bytes: int) -> bytes:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return await limited(request, max_bytes).body()
    async with limited(request, max_bytes + _FORM_OVERHEAD).form(max_fields=16) as form:
        uploads = form.getlist(field)
        if len(uploads) != 1 or not isinstance(uploads[0], UploadFile):
            raise ParameterError(f"the form needs one file, in the field {field!r}")
        return await uploads[0].read()


def upload_schema(field: str) -> dict[str, Any]:
    """The OpenAPI description of a body that `read_upload` reads."""
    binary = {"type": "string", "format": "binary"}
    form = {"type": "object", "properties": {field: binary}, "required": [field]}
    content = {
        "multipart/form-data": {"schema": form},
        "application/octet-stream": {"schema": binary},
    }
    return {"requestBody": {"required": True, "content": content}}
