"""Training jobs. These routes only keep the records: a worker does the work."""

import zipfile
from typing import Annotated, Any, BinaryIO

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import FormData

from everseg_core.base_model import validated
from everseg_core.errors import ParameterError, UnreadableError
from everseg_registry.jobs.job import Job, JobList
from everseg_registry.jobs.previews import Previews
from everseg_registry.jobs.uploads import ROLES, UploadRole
from everseg_registry.learn_options import LearnOptions
from everseg_service.admission.bodies import FORM_OVERHEAD, is_form, limited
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

MAX_UPLOADS = 32
_FORM = {
    "type": "object",
    "properties": {
        "dataset": {"type": "string", "format": "binary", "description": "A zip; repeatable."},
        "positives": {
            "type": "string",
            "format": "binary",
            "description": "A zip of photos with the class.",
        },
        "negatives": {
            "type": "string",
            "format": "binary",
            "description": "A zip of photos without the class.",
        },
        "good": {
            "type": "string",
            "format": "binary",
            "description": "A zip of photos of good parts. The class is whatever is unlike them.",
        },
        # Without an empty example, "Try it out" would fill in a made-up value, and send it.
        **{
            name: field | {"example": ""} if field["default"] is None else field
            for name, field in inline_schema(LearnOptions)["properties"].items()
        },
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
    request: Request,
    response: Response,
    replica: ThisReplica,
    if_release: IfRelease = None,
    inspect: Annotated[bool, Query(description="Only say what the dataset holds.")] = False,
    preview: Annotated[
        bool,
        Query(
            description="Do a dry run on the stored examples, which can be published afterwards."
        ),
    ] = False,
) -> Job:
    """Store a labelled dataset, and queue a job that learns its classes and publishes them."""
    is_plain_form = "form-urlencoded" in request.headers.get("content-type", "")
    if not is_form(request) and not is_plain_form:
        raise ParameterError("send a multipart form, with a zip in the field 'dataset'")
    limit = FORM_OVERHEAD + (0 if is_plain_form else replica.settings.max_dataset_bytes)
    upload = limited(request, limit, in_memory=False)
    await run_in_threadpool(replica.jobs.check_room)
    async with upload.form(max_files=MAX_UPLOADS, max_fields=1000, max_part_size=2**13) as form:
        uploads, options = _uploads(form), _options(request, form)
        job = await run_in_threadpool(_submit, replica, uploads, options, inspect, preview)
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
    """Get a job. Once it is `done`, a replica on the newest release serves its classes."""
    found = replica.jobs.get(id)
    _catch_up(replica, found)
    return found


@router.delete("/{id}", responses=failures(404, 409))
def cancel(replica: ThisReplica, id: str) -> Job:
    """Stop a job that has not begun to publish. A cancelled job never publishes."""
    return replica.jobs.cancel(id)


@router.post("/{id}/publish", responses=failures(404, 409))
async def publish(
    replica: ThisReplica,
    id: str,
    force: Annotated[bool, Query(description="Publish even if the gate found it worse.")] = False,
    if_release: IfRelease = None,
) -> Job:
    """Publish exactly the previewed files, unless their classes or examples have changed."""
    previews = Previews(replica.registry)
    return await replica.change(lambda: previews.publish(id, force=force, if_release=if_release))


def _options(request: Request, form: FormData) -> LearnOptions:
    """Read the options from the form and the query. An empty field counts as absent."""
    fields: dict[str, Any] = {}
    query = [
        (k, v) for k, v in request.query_params.multi_items() if k in LearnOptions.model_fields
    ]
    for name, value in [*query, *form.multi_items()]:
        if name in ROLES or value == "":
            continue
        if name not in LearnOptions.model_fields:
            known = ", ".join([*ROLES, *LearnOptions.model_fields])
            raise ParameterError(f"the form has the field {name[:40]!r}; a job takes {known}")
        fields[name] = [*fields.get(name, ()), value] if LearnOptions.is_list(name) else value
    return validated(LearnOptions, fields)


def _uploads(form: FormData) -> list[tuple[UploadRole, BinaryIO]]:
    uploads = []
    for role in ROLES:
        files = [file for file in form.getlist(role) if file != ""]
        if len(files) > 1 and role != "dataset":
            raise ParameterError(f"the form may have one file in the field {role!r}")
        for file in files:
            if isinstance(file, str):
                raise ParameterError(f"the form needs a file, not text, in the field {role!r}")
            uploads.append((role, file.file))
    return uploads


def _submit(
    replica: Replica,
    uploads: list[tuple[UploadRole, BinaryIO]],
    options: LearnOptions,
    inspect: bool,
    preview: bool,
) -> Job:
    roles = [role for role, _ in uploads]
    if inspect and roles != ["dataset"]:
        raise ParameterError("to inspect, send exactly one zip, in the field 'dataset'")
    if preview and (roles or options.force or not options.add):
        raise ParameterError(
            "a preview uses the stored examples: give add=true, and no zip or force"
        )
    options = options.model_copy(update={"dry_run": options.dry_run or preview})
    options = options.for_inputs(roles)
    if options.if_release is not None:  # and again, when the job publishes
        replica.registry.release().require_newest(options.if_release)
    for role, file in uploads:
        if not _is_zip(file):
            raise UnreadableError(f"the file in {role!r} is not a zip, or is truncated")
    return replica.jobs.submit(uploads, options, inspect=inspect, preview=preview)


def _is_zip(file: BinaryIO) -> bool:
    try:
        return zipfile.is_zipfile(file)
    except zipfile.BadZipFile:  # one part of a split archive
        return False


def _catch_up(replica: Replica, *jobs: Job) -> None:
    replica.live.follow_release(max((job.release or 0 for job in jobs), default=0))
