"""Segmenting and tagging."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from everseg_cascade.cascade import Cascade
from everseg_cascade.errors import ParameterError
from everseg_cascade.images.drawing import png
from everseg_cascade.images.photo import Photo
from everseg_cascade.masks.fusion import Fusion
from everseg_cascade.options import SegmentOptions, TagOptions
from everseg_cascade.results import Segmentation, Tags
from everseg_registry.release import ReleaseRef
from everseg_service.admission.bodies import read_upload, upload_schema
from everseg_service.errors import failures
from everseg_service.replica import Replica, ThisReplica

router = APIRouter(
    prefix="/v1", tags=["inference"], responses=failures(400, 404, 413, 415, 422, 503)
)


class SegmentQuery(SegmentOptions):
    format: Literal["json", "png", "overlay"] = "json"
    """`png` is a label map of one layer's class ids; `overlay` is a picture for people."""
    release: ReleaseRef | None = None
    """Answer from this release or alias, in place of the live one."""


class TagQuery(TagOptions):
    release: ReleaseRef | None = None
    """Answer from this release or alias, in place of the live one."""


@router.post(
    "/segment",
    response_model=Segmentation,
    responses={200: {"content": {"image/png": {}}}},
    openapi_extra=upload_schema("image"),
)
async def segment(
    request: Request, replica: ThisReplica, query: Annotated[SegmentQuery, Query()]
) -> Response:
    """Masks of the classes in an image."""
    if query.format == "png" and query.fusion is Fusion.NONE:
        raise ParameterError("with fusion=none masks may overlap, which a label map cannot show")

    def work(cascade: Cascade, photo: Photo) -> Response:
        answer = cascade.segment(photo, query)
        with cascade.engine.stage("encode"):
            if query.format == "json":
                return _json(answer)
            is_map = query.format == "png"
            image = cascade.label_image(answer, query.layer) if is_map else answer.overlay()
            return Response(png(image), media_type="image/png")

    return await _answer(request, replica, work, query.release)


@router.post("/tags", response_model=Tags, openapi_extra=upload_schema("image"))
async def tags(
    request: Request, replica: ThisReplica, query: Annotated[TagQuery, Query()]
) -> Response:
    """The classes present in an image, by falling confidence."""
    return await _answer(
        request, replica, lambda cascade, photo: _json(cascade.tags(photo, query)), query.release
    )


async def _answer(
    request: Request,
    replica: Replica,
    work: Callable[[Cascade, Photo], Response],
    release: ReleaseRef | None,
) -> Response:
    read_image = partial(read_upload, request, "image", replica.settings.limits.max_bytes)
    return await replica.infer(request, read_image, work, release)


def _json(answer: BaseModel) -> Response:
    return Response(answer.model_dump_json(), media_type="application/json")
