"""The two image tasks of Hugging Face's Inference API, as its `InferenceClient` calls them."""

import base64
from functools import partial
from typing import Annotated, Generic, Literal, TypeVar

import numpy as np
from fastapi import APIRouter, Query, Request, Response
from PIL import Image
from pydantic import BaseModel, Field

from everseg_cascade.cascade import Cascade
from everseg_cascade.inference import Inference
from everseg_core.answers import MaskAnswer
from everseg_core.arrays import Bools
from everseg_core.drawing.pictures import png
from everseg_core.options import Detail, InstanceOptions, Reading, Scale, SegmentOptions, TagOptions
from everseg_registry.release import ReleaseRef
from everseg_service.answer_headers import answer_headers
from everseg_service.errors import failures
from everseg_service.protocols.attachments import Document
from everseg_service.protocols.payloads import infer_from_body
from everseg_service.replica import ThisReplica
from everseg_service.schemas import body_schema

router = APIRouter(
    prefix="/hf", tags=["Hugging Face"], responses=failures(400, 404, 413, 415, 422, 503)
)

Parameters = TypeVar("Parameters", bound=BaseModel)


class TaskQuery(Reading):
    """Options that Hugging Face's client has no parameter for, given in the URL."""

    detail: Detail | None = None
    min_confidence: float | None = Field(default=None, ge=0, le=1)
    scale: Scale | None = None
    release: ReleaseRef | None = None


class SegmentationQuery(TaskQuery):
    refine: bool = False


class SegmentationParameters(BaseModel):
    subtask: Literal["semantic", "instance"] | None = None
    threshold: float = Field(0, ge=0, le=1, description="Leave out masks that score below this.")


class ClassificationParameters(BaseModel):
    top_k: int = Field(5, ge=1)


class Payload(BaseModel, Generic[Parameters]):
    inputs: str = Field(description="An image file, in base64.")
    parameters: Parameters | None = None


class ScoredLabel(BaseModel):
    label: str
    score: float = Field(description="The release's confidence.")


class ScoredMask(ScoredLabel):
    mask: str = Field(description="A PNG of 0 and 255, in base64.")


@router.post(
    "/image-segmentation",
    openapi_extra=body_schema(Payload[SegmentationParameters], or_binary=True),
)
async def image_segmentation(
    request: Request,
    response: Response,
    replica: ThisReplica,
    query: Annotated[SegmentationQuery, Query()],
) -> list[ScoredMask]:
    """One mask for each class in the image or, with the subtask `instance`, for each object."""

    def work(
        cascade: Cascade, inference: Inference, asked: SegmentationParameters
    ) -> list[ScoredMask]:
        answer: MaskAnswer = (
            cascade.instances(inference, InstanceOptions.among(dict(query)))
            if asked.subtask == "instance"
            else cascade.segment(inference, SegmentOptions.among(dict(query)))
        )
        response.headers.update(answer_headers(answer, inference.photo))
        with inference.timed("encode"):
            return [
                ScoredMask(label=one.label, score=one.confidence, mask=_mask_to_text(one.mask))
                for one in answer.regions
                if one.confidence >= asked.threshold
            ]

    unpack = partial(_unpack, Payload[SegmentationParameters], SegmentationParameters())
    return await infer_from_body(request, replica, unpack, work, query.release)


@router.post(
    "/image-classification",
    openapi_extra=body_schema(Payload[ClassificationParameters], or_binary=True),
)
async def image_classification(
    request: Request, replica: ThisReplica, query: Annotated[TaskQuery, Query()]
) -> list[ScoredLabel]:
    """The likeliest classes. Each is judged on its own, so scores do not sum to one."""

    def work(
        cascade: Cascade, inference: Inference, asked: ClassificationParameters
    ) -> list[ScoredLabel]:
        answer = cascade.tags(
            inference,
            TagOptions.among(dict(query, top_k=asked.top_k)),
        )
        return [ScoredLabel(label=tag.label, score=tag.confidence) for tag in answer.tags]

    unpack = partial(_unpack, Payload[ClassificationParameters], ClassificationParameters())
    return await infer_from_body(request, replica, unpack, work, query.release)


def _unpack(
    model: type[Payload[Parameters]], defaults: Parameters, body: bytes
) -> tuple[bytes, Parameters]:
    # The client may send no Content-Type, and no image format starts with a brace.
    if not body[:256].lstrip().startswith(b"{"):
        return body, defaults
    document = Document(model, body)
    return document.file(document.fields.inputs), document.fields.parameters or defaults


def _mask_to_text(mask: Bools) -> str:
    return base64.b64encode(png(Image.fromarray(mask * np.uint8(255)))).decode()
