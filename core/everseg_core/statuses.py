"""The HTTP status and body of each error, shared by the server and the client."""

from pydantic import BaseModel

from everseg_core import errors

STATUSES: dict[type[errors.Error], int] = {
    errors.UnreadableError: 400,
    errors.UnauthorizedError: 401,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.TooLargeError: 413,
    errors.UnsupportedError: 415,
    errors.ParameterError: 422,
    errors.UnavailableError: 503,
}


class Failure(BaseModel):
    error: str
    code: str
