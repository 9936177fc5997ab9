"""Probes for an orchestrator, and metrics."""

import asyncio

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel, Field

from everseg_service.errors import failures
from everseg_service.replica import Replica, ThisReplica
from everseg_service.tokens import has_key

router = APIRouter(tags=["operations"], responses=failures(503))


class Health(BaseModel):
    status: str
    release: int
    follows: str | None = Field(default=None, exclude_if=lambda alias: alias is None)
    """The alias that this replica serves. Absent if it serves the newest release."""


def _health(status: str, replica: Replica) -> Health:
    replica.check_device()
    release, follows = replica.live.current.release, replica.settings.follow
    return Health(status=status, release=release, follows=follows)


@router.get("/healthz")
async def healthz(replica: ThisReplica) -> Health:
    """The process is alive, and need not be restarted."""
    return _health("ok", replica)


@router.get("/readyz")
async def readyz(replica: ThisReplica) -> Health:
    """A release is loaded, and requests will be answered."""
    return _health("ready", replica)


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request, replica: ThisReplica) -> PlainTextResponse:
    """Prometheus metrics. If the server has API keys, the per-class series need one."""
    # Not on the routes' thread pool, which a slow registry may exhaust.
    text = await asyncio.to_thread(
        replica.metrics.render, by_class=has_key(request, replica.settings)
    )
    return PlainTextResponse(text, media_type=CONTENT_TYPE_LATEST)
