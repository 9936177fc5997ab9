"""The routes under /v2. A model version is a release, or an alias."""

from functools import partial
from importlib.metadata import version as package_version
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Path, Request, Response

from everseg_core.errors import NotFoundError
from everseg_registry.release import ReleaseRef
from everseg_service.errors import failures
from everseg_service.protocols.open_inference import model as served
from everseg_service.protocols.open_inference.messages import (
    InferenceRequest,
    InferenceResponse,
    Live,
    ModelMetadata,
    ModelReady,
    Ready,
    ServerMetadata,
    TensorMetadata,
)
from everseg_service.protocols.open_inference.wire import JSON_LENGTH_HEADER, read_request
from everseg_service.protocols.payloads import infer_from_body
from everseg_service.replica import ThisReplica
from everseg_service.schemas import body_schema

_TAG = "Open Inference Protocol"

probes = APIRouter(prefix="/v2/health", tags=[_TAG])
router = APIRouter(prefix="/v2", tags=[_TAG])
_model = APIRouter(responses=failures(404, 422, 503))


@probes.get("/live")
async def server_live() -> Live:
    """The process is alive."""
    return Live(live=True)


@probes.get("/ready")
async def server_ready() -> Ready:
    """A release is loaded, and requests will be answered."""
    return Ready(ready=True)


@router.get("")
async def server_metadata() -> ServerMetadata:
    """The server's version, and the extensions that it speaks."""
    version = package_version("everseg")
    return ServerMetadata(name="everseg", version=version, extensions=["binary_tensor_data"])


async def _check_model(model: Annotated[str, Path(examples=[served.NAME])]) -> None:
    if model != served.NAME:
        raise NotFoundError(
            f"unknown model; this server has only {served.NAME!r}", code="unknown_model"
        )


async def _pin_version(request: Request, version: ReleaseRef) -> None:
    request.state.version = version


async def _pinned(request: Request) -> ReleaseRef | None:
    return getattr(request.state, "version", None)


PinnedRelease = Annotated[ReleaseRef | None, Depends(_pinned)]


@_model.get("")
def model_metadata(request: Request, replica: ThisReplica, release: PinnedRelease) -> ModelMetadata:
    """The model's tensors."""
    request.state.release = replica.live.cascade(release).release
    outputs = [
        TensorMetadata(name=name, datatype=datatype, shape=shape)
        for name, (datatype, shape) in served.OUTPUTS.items()
    ]
    return ModelMetadata(
        name=served.NAME,
        versions=[str(request.state.release)],
        platform="everseg",
        inputs=served.INPUTS,
        outputs=outputs,
    )


@_model.get("/ready")
def model_ready(request: Request, replica: ThisReplica, release: PinnedRelease) -> ModelReady:
    """This release can be served."""
    request.state.release = replica.live.cascade(release).release
    return ModelReady(name=served.NAME, ready=True)


@_model.post(
    "/infer",
    response_model=InferenceResponse,
    responses={200: {"content": {"application/octet-stream": {}}}, **failures(400, 413, 415)},
    openapi_extra=body_schema(InferenceRequest, or_binary=True),
)
async def infer(
    request: Request,
    replica: ThisReplica,
    release: PinnedRelease,
    json_length: Annotated[int | None, Header(alias=JSON_LENGTH_HEADER, ge=0)] = None,
) -> Response:
    """Segment one image. With binary tensors, the header gives the length of the JSON."""
    unpack = partial(read_request, json_length, limits=replica.settings.limits)
    return await infer_from_body(request, replica, unpack, served.answer, release)


router.include_router(_model, prefix="/models/{model}", dependencies=[Depends(_check_model)])
router.include_router(
    _model,
    prefix="/models/{model}/versions/{version}",
    dependencies=[Depends(_check_model), Depends(_pin_version)],
)
