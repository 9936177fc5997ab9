"""The three calls that Label Studio makes of an ML backend."""

import logging
import time
from functools import partial
from statistics import fmean
from typing import Any, Literal

import httpx
from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from everseg_core.errors import Error, ParameterError, TooLargeError, UnavailableError
from everseg_core.statuses import Failure
from everseg_service.admission.documents import parse_json
from everseg_service.errors import failures
from everseg_service.protocols.attachments import Document
from everseg_service.protocols.label_studio.config import MAX_CONFIG_LENGTH, read_controls
from everseg_service.protocols.label_studio.fetching import Fetcher
from everseg_service.protocols.label_studio.regions import Region, regions_for
from everseg_service.protocols.payloads import read_body
from everseg_service.replica import Replica, ThisReplica
from everseg_service.schemas import body_schema

logger = logging.getLogger(__name__)

router = APIRouter(tags=["Label Studio"])

PREFIX = "/label-studio"
REFINED_PREFIX = f"{PREFIX}/refined"
"""The same as `refine=true`, since Label Studio takes a backend's URL without a query."""
MAX_TASKS = 1000
MAX_BATCH = 50
"""The limit for calls from Label Studio itself, which then sends its tasks one at a time."""

_MAX_VALUES = 2**17
_SECONDS = 60
"""No task starts after this many seconds, since Label Studio times out at 100."""
_MAX_RLE_BYTES = 2**22
"""No task starts once the response holds this much."""

_FAILURES = failures(400, 413, 422, 503)


class Setup(BaseModel):
    """A setup call. Its host name and token are ignored, since anyone could send them."""

    label_config: str | None = Field(None, alias="schema", max_length=MAX_CONFIG_LENGTH)


class LabellingTask(BaseModel):
    id: int | None = None
    data: dict[str, Any]


class LabellingTasks(BaseModel):
    tasks: list[LabellingTask] = Field(max_length=MAX_TASKS)
    label_config: str = Field(max_length=MAX_CONFIG_LENGTH)


class Backend(BaseModel):
    status: Literal["UP"] = "UP"
    model_version: str


class TaskPrediction(BaseModel):
    model_version: str
    score: float
    result: list[Region]


class Predictions(BaseModel):
    results: list[TaskPrediction | Failure] = Field(
        description="One for each task, in order. Label Studio logs a failure and stores nothing."
    )


@router.get("/health")
async def health(replica: ThisReplica) -> Backend:
    """The backend is up."""
    return Backend(model_version=_version(replica.live.current.release))


@router.post("/setup", responses=_FAILURES, openapi_extra=body_schema(Setup))
async def setup(request: Request, replica: ThisReplica) -> Backend:
    """Check a project's labelling config. Nothing is kept, so any replica can answer `predict`."""
    asked = await run_in_threadpool(parse_json, Setup, await read_body(request, replica))
    if asked.label_config is not None:
        await run_in_threadpool(read_controls, asked.label_config)
    return await health(replica)


@router.post(
    "/predict",
    response_model=Predictions,
    responses=_FAILURES,
    openapi_extra=body_schema(LabellingTasks),
)
async def predict(request: Request, replica: ThisReplica, refine: bool = False) -> Response:
    """Brush masks or polygons for each task, of the classes that the project has labels for."""
    refine = refine or request.url.path.endswith(f"{REFINED_PREFIX}/predict")
    try:
        document = await _read_tasks(request, replica)
    except (TooLargeError, ParameterError) as error:
        if not _is_label_studio(request):
            raise
        # Given one result for many tasks, Label Studio retries each task with its own time-out.
        results: list[TaskPrediction | Failure] = [Failure(error=str(error), code=error.code)]
    else:
        results = await _predict_all(request, replica, document, refine)
    text = await run_in_threadpool(Predictions(results=results).model_dump_json)
    return Response(text, media_type="application/json")


def _is_label_studio(request: Request) -> bool:
    return request.headers.get("user-agent", "").startswith("heartex/")


async def _read_tasks(request: Request, replica: Replica) -> Document[LabellingTasks]:
    """Parse the tasks, skipping the earlier masks that each one carries."""
    read = partial(Document, LabellingTasks, numbers=b"rle", max_values=_MAX_VALUES)
    document = await run_in_threadpool(read, await read_body(request, replica))
    if _is_label_studio(request) and len(document.fields.tasks) > MAX_BATCH:
        raise ParameterError(f"a call may have at most {MAX_BATCH} tasks; send them one at a time")
    return document


async def _predict_all(
    request: Request, replica: Replica, document: Document[LabellingTasks], refine: bool
) -> list[TaskPrediction | Failure]:
    """Predict each task, keeping finished ones if time runs out. Label Studio retries the rest."""
    tasks, deadline = document.fields.tasks, time.monotonic() + _SECONDS
    controls = await run_in_threadpool(read_controls, document.fields.label_config)
    release = request.state.release = replica.live.current.release
    results: list[TaskPrediction | Failure] = []
    rle_bytes = 0

    async def paint(task: LabellingTask, key: str) -> list[Region]:
        if not isinstance(reference := task.data.get(key), str):
            raise ParameterError(f"the task's data has no image under {key!r}")
        if time.monotonic() > deadline or rle_bytes > _MAX_RLE_BYTES:
            raise UnavailableError(
                "the call reached its time or size limit before this task; ask again",
                code="deadline",
            )
        if reference.startswith("data:"):
            read_image = partial(run_in_threadpool, document.file, reference)
        else:
            read_image = partial(fetcher.image, reference, task.id)
        work = partial(regions_for, controls[key], refine=refine)
        return await replica.infer(request, read_image, work, release)

    # The fetcher limits a download's time and size. Compression would hide the size.
    async with httpx.AsyncClient(timeout=None, headers={"Accept-Encoding": "identity"}) as http:
        fetcher = Fetcher(http, replica.settings, request.state.allowance)
        for task in tasks:
            try:
                regions = [region for key in controls for region in await paint(task, key)]
            except UnavailableError as error:
                if not results:
                    raise
                left = len(tasks) - len(results)
                logger.warning("%d of Label Studio's tasks are left: %s", left, error)
                return results + [Failure(error=str(error), code=error.code)] * left
            except Error as error:
                logger.warning("Label Studio's task %s failed: %.300r", task.id, str(error))
                results.append(Failure(error=str(error), code=error.code))
                continue
            rle_bytes += sum(region.numbers for region in regions)
            score = fmean([region.score for region in regions] or [0])
            results.append(
                TaskPrediction(model_version=_version(release), score=score, result=regions)
            )
    return results


def _version(release: int) -> str:
    """The model version. Label Studio asks again for predictions that have another one."""
    return f"everseg-{release}"
