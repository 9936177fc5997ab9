"""Masks, objects and tags."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from PIL import Image
from pydantic import BaseModel, Field

from everseg_cascade.cascade import Cascade
from everseg_cascade.inference import Inference
from everseg_core.answers import Answer, Instances, MaskAnswer, PromptedMasks, Segmentation, Tags
from everseg_core.drawing.pictures import png, thumbnail
from everseg_core.errors import ParameterError
from everseg_core.media.info import PhotoInfo
from everseg_core.media.photo import Photo
from everseg_core.options import (
    Arguments,
    Detail,
    Fusion,
    InstanceOptions,
    PromptOptions,
    Reading,
    SegmentOptions,
    TagOptions,
)
from everseg_core.suggestions import AcquisitionScore
from everseg_registry.release import ReleaseRef
from everseg_service.admission.bodies import read_upload, upload_schema
from everseg_service.answer_headers import answer_headers
from everseg_service.errors import failures
from everseg_service.replica import Replica, ThisReplica
from everseg_service.routes.known_queries import KnownQueryRoute

router = APIRouter(
    prefix="/v1",
    route_class=KnownQueryRoute,
    tags=["inference"],
    responses=failures(400, 404, 413, 415, 422, 503),
)


class AtRelease(Arguments):
    release: ReleaseRef | None = None
    """Answer from this release or alias, in place of the live one."""


class SegmentQuery(AtRelease, SegmentOptions):
    format: Literal["json", "png", "overlay"] = "json"
    """`png` is a label map of one layer's class ids; `overlay` is a picture for people."""


class InstanceQuery(AtRelease, InstanceOptions):
    format: Literal["json", "overlay"] = "json"
    """`overlay` is a picture for people."""


class PromptQuery(AtRelease, Reading):
    box: str | None = None
    """x,y,width,height, in pixels of the upright image."""
    point: tuple[str, ...] = ()
    """x,y on the object; repeatable."""
    not_point: tuple[str, ...] = ()
    """x,y off the object; repeatable."""


class TagQuery(AtRelease, TagOptions):
    pass


class SuggestQuery(AtRelease, Reading):
    name: str = Field(alias="class")
    detail: Detail | None = None


class InspectQuery(Reading):
    format: Literal["json", "jpeg"] = "json"
    """`jpeg` is the picture that the networks see, upright."""
    max_side: int = Field(default=2048, ge=16, le=4096)
    """The longest side of that picture, in pixels."""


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

    def work(cascade: Cascade, inference: Inference) -> Response:
        layer = cascade.layer_to_draw(query) if query.format == "png" else None
        answer = cascade.segment(inference, query)
        with inference.timed("encode"):
            if query.format == "json":
                return _json(answer, inference.photo)
            image = answer.overlay() if layer is None else cascade.label_image(answer, layer)
            return _picture(image, answer, inference.photo)

    return await _answer(request, replica, work, query.release)


@router.post(
    "/instances",
    response_model=Instances,
    responses={200: {"content": {"image/png": {}}}},
    openapi_extra=upload_schema("image"),
)
async def instances(
    request: Request, replica: ThisReplica, query: Annotated[InstanceQuery, Query()]
) -> Response:
    """Each object in an image, with counts."""

    def work(cascade: Cascade, inference: Inference) -> Response:
        answer = cascade.instances(inference, query)
        with inference.timed("encode"):
            if query.format == "json":
                return _json(answer, inference.photo)
            return _picture(answer.overlay(), answer, inference.photo)

    return await _answer(request, replica, work, query.release)


@router.post("/prompt", response_model=PromptedMasks, openapi_extra=upload_schema("image"))
async def prompt(
    request: Request, replica: ThisReplica, query: Annotated[PromptQuery, Query()]
) -> Response:
    """Candidate masks for a box or for points, best first."""
    options = PromptOptions.checked(
        box=None if query.box is None else query.box.split(","),
        point=[point.split(",") for point in query.point],
        not_point=[point.split(",") for point in query.not_point],
    )
    return await _answer(
        request,
        replica,
        lambda cascade, inference: _json(cascade.prompt(inference, options), inference.photo),
        query.release,
    )


@router.post("/tags", response_model=Tags, openapi_extra=upload_schema("image"))
async def tags(
    request: Request, replica: ThisReplica, query: Annotated[TagQuery, Query()]
) -> Response:
    """The classes present in an image, by falling confidence."""
    return await _answer(
        request,
        replica,
        lambda cascade, inference: _json(cascade.tags(inference, query), inference.photo),
        query.release,
    )


@router.post("/suggest", response_model=AcquisitionScore, openapi_extra=upload_schema("image"))
async def suggest(
    request: Request, replica: ThisReplica, query: Annotated[SuggestQuery, Query()]
) -> Response:
    """How much a class would gain from a label for this image. Label high `priority` first."""

    def work(cascade: Cascade, inference: Inference) -> Response:
        found = cascade.acquisition_score(inference, query.name, query.detail)
        inference.observation = None  # Keep these photos out of the metrics and of Review.
        return _json(found, inference.photo)

    return await _answer(request, replica, work, query.release)


@router.post(
    "/inspect",
    response_model=PhotoInfo,
    responses={200: {"content": {"image/jpeg": {}}}},
    openapi_extra=upload_schema("image"),
)
async def inspect(
    request: Request, replica: ThisReplica, query: Annotated[InspectQuery, Query()]
) -> Response:
    """A file's size, pages, channels and pixel size. No network runs."""

    def work(_: Cascade, inference: Inference) -> Response:
        if query.format == "json":
            return _json(PhotoInfo.of(inference.photo), inference.photo)
        return Response(thumbnail(inference.photo, query.max_side), media_type="image/jpeg")

    return await _answer(request, replica, work, None)


async def _answer(
    request: Request,
    replica: Replica,
    work: Callable[[Cascade, Inference], Response],
    release: ReleaseRef | None,
) -> Response:
    read_image = partial(read_upload, request, "image", replica.settings.limits.max_bytes)
    return await replica.infer(request, read_image, work, release)


def _picture(image: Image.Image, answer: MaskAnswer, photo: Photo) -> Response:
    return Response(png(image), headers=answer_headers(answer, photo), media_type="image/png")


def _json(answer: BaseModel, photo: Photo) -> Response:
    if isinstance(answer, Answer) and photo.pages > 1:
        answer = answer.model_copy(update={"pages": photo.pages})
    return Response(answer.model_dump_json(), media_type="application/json")
