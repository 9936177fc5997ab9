"""The one place where errors become HTTP statuses."""

import errno
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from everseg_core import errors
from everseg_core.statuses import STATUSES, Failure
from everseg_registry.errors import StorageError

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def failures(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """The OpenAPI description of a route's errors."""
    return {status: {"model": Failure} for status in statuses}


def handle_errors(app: FastAPI) -> None:
    for kind in (errors.Error, RequestValidationError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, respond)


async def respond(request: Request, error: Exception) -> JSONResponse:
    headers = None
    match error:
        case errors.Error():
            status = next((s for kind, s in STATUSES.items() if isinstance(error, kind)), 500)
            message, code, headers = str(error), error.code, _HEADERS.get(status)
        case RequestValidationError():
            fault = error.errors()[0]
            status, code = 422, errors.ParameterError.code
            message = f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}"
        case HTTPException():
            status, message, headers = error.status_code, error.detail, dict(error.headers or {})
            code = HTTPStatus(status).name.lower()
        case ClientDisconnect():
            status, message, code = 400, "the client went away", "client_gone"
        case OSError(errno=errno.ENOSPC):
            status, message, code = 503, "the server's disk is full", StorageError.code
            headers = _HEADERS[status]
        case _:
            status, message, code = 500, "internal error; the server's log has more", "internal"
    request.state.code = code
    # A message may quote the request, and JSON cannot hold half of a surrogate pair.
    message = message.encode(errors="replace").decode()
    return JSONResponse({"error": message, "code": code}, status, headers)
