"""The ASGI application."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi_offline import FastAPIOffline

from everseg_registry.notifications import Topic
from everseg_service import console, protocols
from everseg_service.auth import key_guard
from everseg_service.errors import failures, handle_errors
from everseg_service.middleware import EveryRequest
from everseg_service.monitoring.job_metrics import JobMetrics
from everseg_service.monitoring.state_metrics import ReplicaState
from everseg_service.replica import Replica
from everseg_service.routes import admin, catalogue, examples, health, inference, jobs
from everseg_service.spelling import refuse_misspellings


def create_app(replica: Replica, *, on_loopback: bool = False, counts_jobs: bool = True) -> FastAPI:
    """Build the app. Workers turn `counts_jobs` off, since their supervisor counts for all."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        notified, stop = threading.Event(), threading.Event()
        replica.registry.notifications.listen(Topic.RELEASES, notified, stop)
        arguments = (replica.settings.poll, notified, stop)
        threading.Thread(target=replica.live.follow, args=arguments, daemon=True).start()
        if counts_jobs:
            threading.Thread(target=jobs_seen.watch, args=(stop,), daemon=True).start()
        yield
        stop.set()
        notified.set()
        replica.close()

    app = FastAPIOffline(
        title="everseg", version=version("everseg"), lifespan=lifespan, redoc_url=None
    )
    app.state.replica = replica
    replica.metrics.add(ReplicaState(replica))
    if counts_jobs:
        replica.metrics.add(jobs_seen := JobMetrics(replica.registry))
    guards = [*key_guard(replica.settings), Depends(refuse_misspellings)]
    for module in (inference, catalogue):
        app.include_router(module.router, dependencies=guards, responses=failures(401))
    for module in (admin, examples, jobs, health):
        app.include_router(module.router)
    protocols.add_to(app)
    console.add_to(app)
    handle_errors(app)
    app.add_middleware(EveryRequest, replica=replica, on_loopback=on_loopback)
    app.openapi()  # now, so that no request waits for it
    return app
