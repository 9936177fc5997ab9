"""Checking the token that a request carries."""

import base64
import hashlib
import hmac
from collections.abc import Iterable

from fastapi import Request

from everseg_core.errors import UnauthorizedError
from everseg_service.settings import Settings


def check_admin(request: Request, settings: Settings) -> None:
    # Never accept Basic auth: a browser sends it automatically, even for other sites' requests.
    if not _is_among(_token(request, basic=False), [settings.admin_token]):
        raise _refusal(request, "admin token")


def check_key(request: Request, settings: Settings) -> None:
    if not has_key(request, settings):
        raise _refusal(request, "API key")


def has_key(request: Request, settings: Settings) -> bool:
    """Whether the request has an API key or the admin token, or the server has no keys."""
    keys = settings.api_keys
    return not keys or _is_among(_token(request, basic=True), [*keys, settings.admin_token])


def _refusal(request: Request, what: str) -> UnauthorizedError:
    if _token(request, basic=False):
        return UnauthorizedError(f"the bearer token is not this server's {what}")
    return UnauthorizedError(f"this route needs the header `Authorization: Bearer <{what}>`")


def _token(request: Request, *, basic: bool) -> bytes:
    """The request's bearer token or, with `basic`, its Basic password."""
    scheme, _, value = request.headers.get("authorization", "").encode("latin-1").partition(b" ")
    if scheme.lower() == b"bearer":
        return value.strip()
    if basic and scheme.lower() == b"basic":
        try:
            return base64.b64decode(value).partition(b":")[2]
        except ValueError:
            pass
    return b""


def _is_among(given: bytes, tokens: Iterable[str]) -> bool:
    """Compare digests against every token, so that timing leaks neither length nor position."""
    digest = hashlib.sha256(given).digest()
    matches = [hmac.compare_digest(digest, hashlib.sha256(t.encode()).digest()) for t in tokens]
    return bool(given) and any(matches)
