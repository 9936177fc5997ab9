"""Training jobs. These routes only keep the records: a worker does the work."""

import zipfile
from contextlib import suppress
from typing import Annotated, Any, BinaryIO

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import FormData

from everseg_cascade.base_model import validated
from everseg_cascade.errors import ParameterError, UnreadableError
from everseg_registry.jobs.job import Job, JobList
from everseg_registry.learn_options import LearnOptions
from everseg_service.admission.bodies import FORM_OVERHEAD, file_in, is_form, limited
from everseg_service.auth import require_admin
from everseg_service.errors import failures
from everseg_service.replica import Replica, ThisReplica
from everseg_service.routes.admin import IfRelease
from everseg_service.schemas import inline_schema
from everseg_service.spelling import refuse_misspellings

router = APIRouter(
    prefix="/v1/admin/jobs",
    tags=["jobs"],
    dependencies=[Depends(require_admin), Depends(refuse_misspellings)],
    responses=failures(401, 422, 503),
)

_FORM = {
    "type": "object",
    "required": ["dataset"],
    "properties": {
        "dataset": {"type": "string", "format": "binary", "description": "A zip."},
        **inline_schema(LearnOptions)["properties"],
    },
}


@router.post(
    "",
    status_code=202,
    responses=failures(400, 409, 413),
    openapi_extra={
        "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _FORM}}}
    },
)
async def submit(
    request: Request, response: Response, replica: ThisReplica, if_release: IfRelease = None
) -> Job:
    """Store a labelled dataset, and queue a job that learns its classes and publishes them."""
    if not is_form(request):
        raise ParameterError("send a multipart form, with a zip in the field 'dataset'")
    upload = limited(request, replica.settings.max_dataset_bytes + FORM_OVERHEAD, in_memory=False)
    await run_in_threadpool(replica.jobs.check_room)
    async with upload.form(max_files=1, max_fields=1000, max_part_size=2**13) as form:
        dataset, options = file_in(form, "dataset"), _options(request, form)
        job = await run_in_threadpool(_submit, replica, dataset.file, options)
    response.headers["Location"] = f"{router.prefix}/{job.id}"
    return job


@router.get("")
def jobs(replica: ThisReplica, last: Annotated[int, Query(ge=1, le=1000)] = 100) -> JobList:
    """The `last` jobs, newest first."""
    recent = replica.jobs.recent(last)
    _catch_up(replica, *recent)
    return JobList(jobs=recent)


@router.get("/{id}", responses=failures(404))
def job(replica: ThisReplica, id: str) -> Job:
    """Once this says `done`, a replica that follows the newest release serves the new classes."""
    found = replica.jobs.get(id)
    _catch_up(replica, found)
    return found


@router.delete("/{id}", responses=failures(404, 409))
def cancel(replica: ThisReplica, id: str) -> Job:
    """Stop a job that has not begun to publish. A cancelled job never publishes."""
    return replica.jobs.cancel(id)


def _options(request: Request, form: FormData) -> LearnOptions:
    """From the form or the query. An empty field, as a browser sends it, is an absent one."""
    fields: dict[str, Any] = {}
    query = [
        (k, v) for k, v in request.query_params.multi_items() if k in LearnOptions.model_fields
    ]
    for name, value in [*query, *form.multi_items()]:
        if name == "dataset" or value == "":
            continue
        if name not in LearnOptions.model_fields:
            known = ", ".join(["dataset", *LearnOptions.model_fields])
            raise ParameterError(f"the form has the field {name[:40]!r}; a job takes {known}")
        fields[name] = [*fields.get(name, ()), value] if LearnOptions.is_list(name) else value
    return validated(LearnOptions, fields)


def _submit(replica: Replica, dataset: BinaryIO, options: LearnOptions) -> Job:
    if options.if_release is not None:  # and again, when the job publishes
        replica.registry.release().require_newest(options.if_release)
    with suppress(zipfile.BadZipFile):  # one part of a split archive
        if zipfile.is_zipfile(dataset):
            return replica.jobs.submit(dataset, options)
    raise UnreadableError("the dataset is not a zip, or not the whole of one")


def _catch_up(replica: Replica, *jobs: Job) -> None:
    if any((job.release or 0) > replica.live.current.release for job in jobs):
        replica.live.catch_up()
