"""Probes for an orchestrator."""

from fastapi import APIRouter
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
