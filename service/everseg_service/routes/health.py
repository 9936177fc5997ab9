"""Probes for an orchestrator, and metrics."""

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel

from everseg_service.replica import ThisReplica

router = APIRouter(tags=["operations"])


class Health(BaseModel):
    status: str
    release: int


@router.get("/healthz")
async def healthz(replica: ThisReplica) -> Health:
    """The process is alive."""
    return Health(status="ok", release=replica.live.current.release)


@router.get("/readyz")
async def readyz(replica: ThisReplica) -> Health:
    """A release is loaded, and requests will be answered."""
    return Health(status="ready", release=replica.live.current.release)


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(replica: ThisReplica) -> PlainTextResponse:
    """This replica's metrics, for Prometheus."""
    return PlainTextResponse(replica.metrics.render(), media_type=CONTENT_TYPE_LATEST)
