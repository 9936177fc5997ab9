"""The ASGI application."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from everseg_service import console, protocols
from everseg_service.errors import handle_errors
from everseg_service.replica import Replica
from everseg_service.routes import admin, catalogue, health, inference


def create_app(replica: Replica) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        stop = threading.Event()
        arguments = (replica.settings.poll_seconds, stop)
        threading.Thread(target=replica.live.follow, args=arguments, daemon=True).start()
        yield
        stop.set()
        replica.scheduler.close()

    app = FastAPI(title="everseg", version=version("everseg"), lifespan=lifespan, redoc_url=None)
    app.state.replica = replica
    for module in (inference, catalogue, admin, health):
        app.include_router(module.router)
    protocols.add_to(app)
    console.add_to(app)
    handle_errors(app)
    app.add_middleware(_ReleaseHeader, replica=replica)
    return app


class _ReleaseHeader:
    """Names the release that a route used, or else the live one, on every answer."""

    def __init__(self, app: ASGIApp, replica: Replica) -> None:
        self._app = app
        self._live = replica.live

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def stamped(message: Message) -> None:
            if message["type"] == "http.response.start":
                release = scope.get("state", {}).get("release", self._live.current.release)
                MutableHeaders(scope=message)["Everseg-Release"] = str(release)
            await send(message)

        await self._app(scope, receive, stamped)
