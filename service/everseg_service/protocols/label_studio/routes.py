"""The three calls that Label Studio makes of an ML backend."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any, Literal

import httpx
from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from everseg_cascade.cascade import Cascade
from everseg_cascade.classes.names import name_key
from everseg_cascade.errors import Error, ParameterError, UnavailableError
from everseg_cascade.images.photo import Photo
from everseg_cascade.options import SegmentOptions
from everseg_cascade.statuses import Failure
from everseg_service.errors import failures
from everseg_service.protocols.label_studio.brush import mask_to_brush
from everseg_service.protocols.label_studio.config import MAX_CONFIG_LENGTH, Brush, read_brushes
from everseg_service.protocols.label_studio.fetching import Fetcher
from everseg_service.protocols.payloads import parse_json, read_body
from everseg_service.replica import Replica, ThisReplica
from everseg_service.schemas import body_schema

logger = logging.getLogger(__name__)

router = APIRouter(prefix="/label-studio", tags=["Label Studio"])

MAX_TASKS = 1000

_FAILURES = failures(400, 413, 422, 503)


class Setup(BaseModel):
    """The host name and token that Label Studio also sends are ignored: anyone could send them."""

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


class BrushValue(BaseModel):
    format: Literal["rle"] = "rle"
    rle: list[int]
    brushlabels: list[str]


class Region(BaseModel):
    id: str
    type: Literal["brushlabels"] = "brushlabels"
    from_name: str
    to_name: str
    original_width: int
    original_height: int
    image_rotation: int = 0
    value: BrushValue
    score: float


class Prediction(BaseModel):
    model_version: str
    score: float
    result: list[Region]


class Predictions(BaseModel):
    results: list[Prediction | Failure] = Field(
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
        await run_in_threadpool(read_brushes, asked.label_config)
    return await health(replica)


@router.post("/predict", responses=_FAILURES, openapi_extra=body_schema(LabellingTasks))
async def predict(request: Request, replica: ThisReplica) -> Predictions:
    """Brush masks for each task, of the classes that the project has labels for."""
    asked = await run_in_threadpool(parse_json, LabellingTasks, await read_body(request, replica))
    brushes = await run_in_threadpool(read_brushes, asked.label_config)
    release = request.state.release = replica.live.current.release
    results: list[Prediction | Failure] = []
    async with httpx.AsyncClient(timeout=None) as http:  # The fetcher bounds the whole download.
        fetcher = Fetcher(http, replica.settings, request.state.allowance)
        for task in asked.tasks:
            try:
                results.append(await _predict(request, replica, release, fetcher, task, brushes))
            except UnavailableError:
                raise
            except Error as error:
                logger.warning("Label Studio's task %s failed: %r", task.id, str(error))
                results.append(Failure(error=str(error), code=error.code))
    return Predictions(results=results)


async def _predict(
    request: Request,
    replica: Replica,
    release: int,
    fetcher: Fetcher,
    task: LabellingTask,
    brushes: Mapping[str, Sequence[Brush]],
) -> Prediction:
    regions = []
    for key, own_brushes in brushes.items():
        if not isinstance(reference := task.data.get(key), str):
            raise ParameterError(f"the task's data has no image under {key!r}")
        read_image = partial(fetcher.image, reference, task.id)
        regions += await replica.infer(request, read_image, partial(_paint, own_brushes), release)
    score = fmean([region.score for region in regions] or [0])
    return Prediction(model_version=_version(release), score=score, result=regions)


def _paint(brushes: Sequence[Brush], cascade: Cascade, photo: Photo) -> list[Region]:
    answer = cascade.segment(photo, SegmentOptions())
    with cascade.engine.stage("encode"):
        return [
            Region(
                id=f"{brush.name}-{segment.id}",
                from_name=brush.name,
                to_name=brush.image_name,
                original_width=answer.width,
                original_height=answer.height,
                value=BrushValue(rle=mask_to_brush(segment.mask), brushlabels=[label]),
                score=segment.confidence,
            )
            for brush in brushes
            for segment in answer.segments
            if (label := brush.labels.get(name_key(segment.label)))
        ]


def _version(release: int) -> str:
    """Label Studio asks again for the tasks whose predictions have another version."""
    return f"everseg-{release}"
