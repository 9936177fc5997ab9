"""Bearer tokens."""

import hmac
from typing import Annotated

from fastapi import Depends
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from everseg_cascade.errors import UnauthorizedError
from everseg_service.replica import ThisReplica

_ADMIN = HTTPBearer(scheme_name="admin", auto_error=False)


async def require_admin(
    replica: ThisReplica, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_ADMIN)]
) -> None:
    given = b"" if bearer is None else bearer.credentials.encode("latin-1")
    if not hmac.compare_digest(given, replica.settings.admin_token.encode()):
        raise UnauthorizedError("this route needs the header `Authorization: Bearer <admin token>`")
