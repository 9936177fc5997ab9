"""What every request gets: an id, a check of its host, upload memory, a log line and a count."""

import logging
import re
import time
import uuid
from collections import Counter
from http import HTTPMethod

from fastapi import Request
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from everseg_service.admission.hosts import refusal
from everseg_service.admission.uploads import Allowance
from everseg_service.errors import respond
from everseg_service.replica import Replica

logger = logging.getLogger("everseg_service.requests")

_REQUEST_ID = re.compile(r"[A-Za-z0-9_.:-]{1,64}")
_PROBES = frozenset(["/healthz", "/readyz", "/metrics"])


class EveryRequest:
    def __init__(self, app: ASGIApp, replica: Replica, on_loopback: bool) -> None:
        self._app = app
        self._replica = replica
        self._checks_host = on_loopback or bool(replica.settings.allowed_hosts)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        replica, request, start = self._replica, Request(scope), time.perf_counter()
        state = request.state
        given = request.headers.get("x-request-id", "")
        state.id = given if _REQUEST_ID.fullmatch(given) else uuid.uuid4().hex
        state.allowance = Allowance(replica.uploads, replica.settings.deadline)
        state.status, state.code, state.release = 0, "", None
        stages = state.stages = Counter[str]()  # Seconds in each stage, over all its photos.

        async def stamped(message: Message) -> None:
            if message["type"] == "http.response.start":
                state.status = message["status"]
                state.release = state.release or replica.live.current.release
                headers = MutableHeaders(scope=message)
                headers["Everseg-Release"] = str(state.release)
                headers["X-Request-ID"] = state.id
                if stages:
                    headers["Server-Timing"] = ", ".join(
                        f"{stage};dur={1000 * seconds:.1f}" for stage, seconds in stages.items()
                    )
            await send(message)

        try:
            refused = self._refusal(request)
            app = await respond(request, HTTPException(*refused)) if refused else self._app
            await app(scope, receive, stamped)
        except Exception as error:
            logger.exception("request failed", extra={"request_id": state.id})
            if not state.status:
                await (await respond(request, error))(scope, receive, stamped)
        finally:
            state.allowance.release()
            self._record(request, time.perf_counter() - start)

    def _refusal(self, request: Request) -> tuple[int, str] | None:
        """Check the host and origin. Console files skip the origin, so they can show a refusal."""
        is_static = request.scope["path"].startswith("/console/")
        headers = {k: v for k, v in request.headers.items() if not (is_static and k == "origin")}
        return refusal(headers, self._replica.settings.allowed_hosts, self._checks_host)

    def _record(self, request: Request, seconds: float) -> None:
        """Log and count a request. Headers and the query are left out, as they may hold a token."""
        state, path = request.state, request.scope["path"]
        route = getattr(request.scope.get("route"), "path", "other")
        method = request.method if request.method in HTTPMethod.__members__ else "other"
        self._replica.metrics.answered(method, route, state.status, state.code, seconds)
        if path not in _PROBES or state.status != 200:
            fields = {
                "request_id": state.id,
                "method": method,
                "path": path[:200],
                "status": state.status,
                "release": state.release,
                "ms": round(1000 * seconds, 1),
            }
            logger.info("request", extra=fields | ({"code": state.code} if state.code else {}))
