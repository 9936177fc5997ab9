"""What the registry holds."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import FileResponse

from everseg_cascade.classes.classfile import SUFFIX
from everseg_core.names import file_stem
from everseg_registry.aliases import AliasList
from everseg_registry.listings import (
    ClassList,
    ReleaseList,
    list_aliases,
    list_classes,
    list_releases,
)
from everseg_registry.release import Release, ReleaseRef
from everseg_service.auth import require_key_or_admin
from everseg_service.errors import failures
from everseg_service.replica import Replica, ThisReplica

router = APIRouter(prefix="/v1", tags=["registry"], responses=failures(404, 422, 503))


@router.get("/classes")
def classes(request: Request, replica: ThisReplica, release: ReleaseRef | None = None) -> ClassList:
    """The classes being served, or those of another release, with their cards."""
    return list_classes(replica.registry, _release(request, replica, release))


@router.get(
    "/classes/{id}/file",
    dependencies=[Depends(require_key_or_admin)],
    response_class=FileResponse,
    responses={200: {"content": {"application/octet-stream": {}}}},
)
def class_file(
    request: Request, replica: ThisReplica, id: int, release: ReleaseRef | None = None
) -> FileResponse:
    """A class's file, ready to register elsewhere. It holds features of the training photos."""
    entry = _release(request, replica, release).find(id)
    path, name = replica.registry.blobs.path(entry.digest), file_stem(entry.name) + SUFFIX
    return FileResponse(path, media_type="application/octet-stream", filename=name)


@router.get("/releases")
def releases(replica: ThisReplica, last: Annotated[int | None, Query(ge=1)] = None) -> ReleaseList:
    """The history, oldest first: all of it, or the `last` few."""
    return list_releases(replica.registry, last)


@router.get("/aliases")
def aliases(replica: ThisReplica) -> AliasList:
    """Each alias, and the release that it names."""
    return list_aliases(replica.registry)


def _release(request: Request, replica: Replica, which: ReleaseRef | None) -> Release:
    release = replica.live.release(which)
    request.state.release = release.number
    return release
