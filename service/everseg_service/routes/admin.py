"""Changing the registry. Each route answers once this replica serves the change."""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, StrictInt, ValidationError

from everseg_cascade.classes.classfile import MAX_CLASS_FILE_BYTES
from everseg_registry.listings import Change, describe_change
from everseg_registry.registry import Addition, Published
from everseg_service.admission.bodies import limited, read_upload, upload_schema
from everseg_service.auth import require_admin
from everseg_service.errors import failures
from everseg_service.replica import Replica, ThisReplica
from everseg_service.spelling import refuse_misspellings

router = APIRouter(
    prefix="/v1/admin",
    tags=["admin"],
    dependencies=[Depends(require_admin), Depends(refuse_misspellings)],
    responses=failures(400, 401, 404, 409, 413, 422, 503),
)


class Rollback(BaseModel):
    release: StrictInt
    note: str = ""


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
) -> Change:
    """Publish a release with this class file added, or as its class's next version."""
    addition = Addition(await read_upload(request, "file", MAX_CLASS_FILE_BYTES), layer)

    def publish() -> Published:
        replica.live.refresh()  # raises, rather than build on a damaged release
        return replica.registry.register([addition], replace=replace, note=note)

    change = await _serve(request, replica, publish)
    if not change.changed:
        response.status_code = 200
    return change


@router.delete("/classes/{id}")
async def remove(request: Request, replica: ThisReplica, id: int, note: str = "") -> Change:
    """Publish a release without this class."""
    return await _serve(request, replica, lambda: replica.registry.remove(id, note))


async def _read_rollback(request: Request) -> Rollback:
    # FastAPI would read a declared body, of any size, before it checks the token.
    try:
        return Rollback.model_validate_json(await limited(request, 2**20).body())
    except ValidationError as error:
        faults = [{**fault, "loc": ("body", *fault["loc"])} for fault in error.errors()]
        raise RequestValidationError(faults) from error


_ROLLBACK_BODY = {"application/json": {"schema": Rollback.model_json_schema()}}


@router.post(
    "/rollback", openapi_extra={"requestBody": {"required": True, "content": _ROLLBACK_BODY}}
)
async def rollback(
    request: Request, replica: ThisReplica, body: Annotated[Rollback, Depends(_read_rollback)]
) -> Change:
    """Publish an earlier release's contents again."""
    return await _serve(
        request, replica, lambda: replica.registry.rollback(body.release, body.note)
    )


async def _serve(request: Request, replica: Replica, publish: Callable[[], Published]) -> Change:
    def work() -> Published:
        published = publish()
        replica.live.adopt(published.release)
        return published

    published = await replica.change(work)
    request.state.release = published.release.number
    return describe_change(published)
