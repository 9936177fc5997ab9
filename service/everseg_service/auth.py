"""Dependencies that guard routes. No route declares a body, so they run before any is read."""

from typing import Annotated

from fastapi import Depends, Request, params
from fastapi.security import HTTPBearer

from everseg_service.replica import ThisReplica
from everseg_service.settings import Settings
from everseg_service.tokens import check_admin, check_key

# These two only describe the header in the OpenAPI schema.
_ADMIN_SCHEME = HTTPBearer(scheme_name="admin", auto_error=False)
_KEY_SCHEME = HTTPBearer(scheme_name="key", auto_error=False)


async def require_admin(
    request: Request, replica: ThisReplica, _: Annotated[object, Depends(_ADMIN_SCHEME)]
) -> None:
    check_admin(request, replica.settings)


async def require_key(request: Request, replica: ThisReplica) -> None:
    """Require an API key or the admin token (Bearer or Basic), if the server has keys."""
    check_key(request, replica.settings)


async def require_key_or_admin(
    request: Request, replica: ThisReplica, _: Annotated[object, Depends(_ADMIN_SCHEME)]
) -> None:
    """Require an API key or, if the server has no keys, the admin token."""
    (check_key if replica.settings.api_keys else check_admin)(request, replica.settings)


def key_guard(settings: Settings) -> list[params.Depends]:
    """A router's key dependencies. Empty without keys, so that the schema asks for none."""
    return [params.Depends(_KEY_SCHEME), params.Depends(require_key)] if settings.api_keys else []
