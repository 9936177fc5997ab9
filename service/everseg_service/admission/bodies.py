"""Reading an upload, raw or as a multipart field, and stopping once it exceeds its limit."""

import io
from typing import Any

from fastapi import Request
from starlette.datastructures import FormData, UploadFile
from starlette.types import Message

from everseg_core.errors import ParameterError, TooLargeError
from everseg_service.admission.uploads import Allowance

FORM_OVERHEAD = 2**16


def limited(request: Request, max_bytes: int, *, in_memory: bool = True) -> Request:
    """Wrap a request so that reading its body raises if it stalls or exceeds `max_bytes`.

    With `in_memory`, the body also counts against the memory that all uploads share.
    """
    allowance: Allowance = request.state.allowance
    declared = int(request.headers.get("content-length", 0))
    _check_length(declared, max_bytes)
    if in_memory:
        allowance.check(declared)
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await allowance.receive(request.receive)
        received += len(message.get("body", b""))
        _check_length(received, max_bytes)
        if in_memory:
            allowance.grow_to(received)
        return message

    return Request(request.scope, receive)


def is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


def file_in(form: FormData, field: str) -> UploadFile:
    uploads = form.getlist(field)
    if len(uploads) != 1 or not isinstance(uploads[0], UploadFile):
        raise ParameterError(f"the form needs one file, in the field {field!r}")
    return uploads[0]


async def read_upload(request: Request, field: str, max_bytes: int) -> bytes:
    if is_form(request):
        async with limited(request, max_bytes + FORM_OVERHEAD).form(
            max_fields=16, max_files=16
        ) as form:
            return await file_in(form, field).read()
    return await read_all(request, max_bytes)


async def read_all(request: Request, max_bytes: int) -> bytes:
    body = io.BytesIO()  # `Request.body` would briefly hold two copies.
    async for chunk in limited(request, max_bytes).stream():
        body.write(chunk)
    return body.getvalue()


def _check_length(length: int, max_bytes: int) -> None:
    if length > max_bytes:
        raise TooLargeError(f"the upload is over the limit of {max_bytes / 2**20:.0f} MiB")


def upload_schema(field: str) -> dict[str, Any]:
    """The OpenAPI description of a body that `read_upload` reads."""
    binary = {"type": "string", "format": "binary"}
    form = {"type": "object", "properties": {field: binary}, "required": [field]}
    content = {
        "multipart/form-data": {"schema": form},
        "application/octet-stream": {"schema": binary},
    }
    return {"requestBody": {"required": True, "content": content}}
