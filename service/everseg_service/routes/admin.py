"""Routes that change the registry. Each responds once this replica serves the change."""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ConfigDict, StrictInt, StrictStr

from everseg_cascade.classes.classfile import MAX_CLASS_FILE_BYTES
from everseg_registry.aliases import Alias
from everseg_registry.draft import ClassSettings
from everseg_registry.forecast import Forecast, forecast_replacement, forecast_rollback
from everseg_registry.listings import Change, describe_change
from everseg_registry.registry import Addition, Published
from everseg_registry.release import ReleaseRef
from everseg_service.admission.bodies import read_upload, upload_schema
from everseg_service.admission.documents import read_json
from everseg_service.auth import require_admin
from everseg_service.errors import failures
from everseg_service.replica import Replica, ThisReplica
from everseg_service.schemas import body_schema
from everseg_service.spelling import refuse_misspellings

router = APIRouter(
    prefix="/v1/admin",
    tags=["admin"],
    dependencies=[Depends(require_admin), Depends(refuse_misspellings)],
    responses=failures(400, 401, 404, 409, 413, 422, 503),
)

IfRelease = Annotated[
    int | None, Query(description="Refuse with 409 unless this is still the newest release.")
]


class Rollback(BaseModel):
    release: StrictInt | StrictStr
    note: str = ""
    if_release: StrictInt | None = None


class AliasMove(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    release: StrictInt | StrictStr
    if_previous: StrictInt | None = None
    """Refuse with 409 unless the alias is still at this release; 0 for an alias that is new."""


@router.post(
    "/classes",
    status_code=201,
    responses={200: {"model": Change, "description": "This file is live in this layer already."}},
    openapi_extra=upload_schema("file"),
)
async def register(
    request: Request,
    response: Response,
    replica: ThisReplica,
    layer: str | None = None,
    replace: bool = False,
    note: str = "",
    if_release: IfRelease = None,
) -> Change:
    """Publish a release with this class file added, or as its class's next version."""
    files = [Addition(await read_upload(request, "file", MAX_CLASS_FILE_BYTES), layer)]
    change = await _publish(
        request,
        replica,
        lambda: replica.registry.register(files, replace=replace, note=note, if_release=if_release),
    )
    if not change.changed:
        response.status_code = 200
    return change


@router.post("/forecast/classes", openapi_extra=upload_schema("file"))
async def forecast_register(request: Request, replica: ThisReplica) -> Forecast:
    """What this class file would change, with `replace`. Nothing is stored."""
    file = Addition(await read_upload(request, "file", MAX_CLASS_FILE_BYTES))
    return await run_in_threadpool(forecast_replacement, replica.registry, file)


@router.patch("/classes/{id}", openapi_extra=body_schema(ClassSettings))
async def set_class(
    request: Request, replica: ThisReplica, id: int, note: str = "", if_release: IfRelease = None
) -> Change:
    """Publish a release in which this class has another name, layer or confidence setting."""
    settings = await read_json(request, ClassSettings)
    return await _publish(
        request, replica, lambda: replica.registry.set(id, settings, note, if_release)
    )


@router.delete("/classes/{id}")
async def remove(
    request: Request, replica: ThisReplica, id: int, note: str = "", if_release: IfRelease = None
) -> Change:
    """Publish a release without this class."""
    return await _publish(request, replica, lambda: replica.registry.remove(id, note, if_release))


@router.post("/rollback", openapi_extra=body_schema(Rollback))
async def rollback(
    request: Request, replica: ThisReplica, note: str = "", if_release: IfRelease = None
) -> Change:
    """Publish an earlier release's contents again."""
    body = await read_json(request, Rollback)
    seen = body.if_release if if_release is None else if_release
    return await _publish(
        request, replica, lambda: replica.registry.rollback(body.release, body.note or note, seen)
    )


@router.get("/forecast/rollback")
def forecast_roll_back(replica: ThisReplica, release: ReleaseRef) -> Forecast:
    """What a rollback to this release would change."""
    return forecast_rollback(replica.registry, release)


@router.put("/aliases/{name}", openapi_extra=body_schema(AliasMove))
async def move_alias(
    request: Request, replica: ThisReplica, name: str, note: str = "", if_release: IfRelease = None
) -> Alias:
    """Point an alias at a release. The replicas that follow it move there."""
    move = await read_json(request, AliasMove)
    return await replica.change(
        lambda: replica.registry.move_alias(name, move.release, note, if_release, move.if_previous)
    )


async def _publish(request: Request, replica: Replica, publish: Callable[[], Published]) -> Change:
    published = await replica.change(publish)
    request.state.release = published.release.number
    return describe_change(published)
