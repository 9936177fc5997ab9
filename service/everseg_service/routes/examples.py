"""Routes for a class's stored examples. An edit quotes the version that the caller saw."""

import tempfile
import zipfile
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field
from starlette.background import BackgroundTask

from everseg_cascade.cascade import Cascade
from everseg_cascade.inference import Inference
from everseg_core.answers import PromptedMasks
from everseg_core.drawing.pictures import thumbnail
from everseg_core.errors import NotFoundError, ParameterError
from everseg_core.media.info import PhotoInfo
from everseg_core.media.photo import Photo, Size
from everseg_core.names import name_key
from everseg_core.options import PromptOptions, Reading
from everseg_datasets.run_lengths import checked_rle
from everseg_registry.examples import forgetting, renaming
from everseg_registry.examples.channels import choose_channels, last_with_reading, read_like
from everseg_registry.examples.model import (
    Example,
    ExampleCounts,
    ExampleList,
    ExampleSets,
    Kind,
    LabelledExample,
    Labels,
)
from everseg_registry.examples.readings import reading_to_keep
from everseg_registry.scratch import scratch_folder
from everseg_service.admission.bodies import read_upload, upload_schema
from everseg_service.admission.documents import read_json
from everseg_service.auth import require_admin
from everseg_service.errors import failures
from everseg_service.replica import Replica, ThisReplica
from everseg_service.schemas import body_schema
from everseg_service.spelling import refuse_misspellings

router = APIRouter(
    prefix="/v1/admin/examples",
    tags=["examples"],
    dependencies=[Depends(require_admin), Depends(refuse_misspellings)],
    responses=failures(400, 401, 404, 409, 413, 415, 422, 503),
)

_MAX_SIDE = 4096

ClassName = Annotated[
    str, Query(alias="class", description="The class, which need not be learned yet.")
]
IfVersion = Annotated[int, Query(description="Refuse with 409 unless this version is current.")]


class Labelling(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    kind: Kind
    labels: Labels | None = None
    """Required for the kind `mask`, with at least one object. A negative or unlabelled photo keeps
    only `void`, which marks the area to ignore."""
    correction: bool = False
    removed: bool = False
    """Set the photo aside, with these labels. If false, a set-aside photo returns to use."""


@router.get("")
def examples(
    replica: ThisReplica, name: Annotated[str | None, Query(alias="class")] = None
) -> ExampleList | ExampleSets:
    """One class's examples or, without `class`, the counts of every class that has any."""
    registry = replica.registry
    if name is not None:
        return registry.examples(name).read().listing()
    newest, sets = registry.release(), []
    for folder in registry.example_store.folders():
        with registry.example_store.log(folder) as log:
            names = [log.name] if log.history else []
        sets += [
            ExampleCounts(**dict(registry.examples(n, newest).read().listing())) for n in names
        ]
    return ExampleSets(sets=sorted(sets, key=lambda counts: name_key(counts.name)))


class AddQuery(Reading):
    name: str = Field(alias="class")
    """The class, which need not be learned yet."""
    file: str = "photo"


@router.post("", status_code=201, openapi_extra=upload_schema("image"))
async def add(
    request: Request, replica: ThisReplica, query: Annotated[AddQuery, Query()]
) -> Example:
    """Store an unlabelled photo. If it is already stored, it keeps its labels.

    Without `channels`, it uses those of the class's last photo that had the same ones.
    """
    kept = await run_in_threadpool(replica.registry.examples, query.name)
    last = await run_in_threadpool(last_with_reading, kept)

    def checked(_: Cascade, inference: Inference) -> Photo:
        (photo := read_like(inference.photo, last)).verify()
        return photo

    read_image = partial(read_upload, request, "image", replica.settings.limits.max_bytes)
    photo = await replica.infer(request, read_image, checked)
    add = partial(kept.add, photo.data, query.file, reading_to_keep(photo))
    return await run_in_threadpool(add, rereads=not query.is_default)


@router.delete("")
def forget(
    replica: ThisReplica, name: ClassName, batch: int | None = None, if_version: int | None = None
) -> ExampleList:
    """Delete a class's examples, or one batch of them. `if_version` is the set's."""
    return forgetting.forget(replica.registry, name, batch=batch, if_version=if_version)


@router.post("/restore")
def restore(
    replica: ThisReplica, name: ClassName, batch: int, if_version: int | None = None
) -> ExampleList:
    """Put a set-aside batch back in use, for the class's next version."""
    kept = replica.registry.examples(name)
    kept.restore(batch, if_version)
    return kept.read().listing()


@router.post("/rename")
def rename(replica: ThisReplica, name: ClassName, to: str, if_version: IfVersion) -> ExampleList:
    """Rename a class that has no version yet. `if_version` is the set's."""
    return renaming.rename(replica.registry, name, to, if_version)


@router.get(
    "/export", response_class=Response, responses={200: {"content": {"application/zip": {}}}}
)
def export(replica: ThisReplica, name: ClassName, batch: int | None = None) -> Response:
    """Every example, or one batch, as a zip that `learn` reads back."""
    from everseg_datasets.formats.examples import export

    kept, packed = replica.registry.examples(name), tempfile.TemporaryFile()  # noqa: SIM115
    with scratch_folder() as folder, zipfile.ZipFile(packed, "w") as archive:
        export(kept.read().listing(), batch, kept.store.contents, folder)
        for file in sorted(folder.rglob("*")):
            archive.write(file, file.relative_to(folder))
    packed.seek(0)
    chunks = iter(partial(packed.read, 2**20), b"")
    return StreamingResponse(
        chunks, media_type="application/zip", background=BackgroundTask(packed.close)
    )


@router.get("/{photo}")
def example(
    replica: ThisReplica,
    name: ClassName,
    photo: str,
    batch: int | None = None,
    version: int | None = None,
) -> LabelledExample:
    """One example, with its newest labels, or those of a given `batch` or `version`."""
    kept = replica.registry.examples(name)
    found, history = kept.find(photo, batch=batch), {o.version: o for o in kept.history(photo)}
    if version is not None:
        if version not in history:
            raise NotFoundError(f"{found.name} has no version {version}", code="unknown_example")
        found = history[version]
    info = PhotoInfo.of(Photo.from_bytes(kept.store.photo(found)))
    labels = kept.store.labels(found)
    return LabelledExample(
        example=found,
        width=info.width,
        height=info.height,
        info=info,
        labels=labels,
        versions=list(history),
    )


@router.get(
    "/{photo}/image",
    response_class=Response,
    responses={200: {"content": {"application/octet-stream": {}, "image/jpeg": {}}}},
)
async def image(
    request: Request,
    replica: ThisReplica,
    name: ClassName,
    photo: str,
    max_side: Annotated[int | None, Query(ge=16, le=_MAX_SIDE)] = None,
    box: Annotated[
        str | None,
        Query(pattern=r"^[0-9]{1,5}(,[0-9]{1,5}){3}$", description="Show only x,y,width,height."),
    ] = None,
    channels: Annotated[str | None, Query(description="The channels to show in the JPEG.")] = None,
) -> Response:
    """The original file or, with `max_side` or `box`, an upright JPEG."""
    read = partial(_read_photo, replica, name, photo)
    if max_side is None and box is None:
        return Response(await read(), media_type="application/octet-stream")

    def picture(_: Cascade, one: Inference) -> bytes:
        return thumbnail(one.photo, max_side or _MAX_SIDE, _inside(box, one.size) if box else None)

    return Response(await replica.infer(request, read, picture), media_type="image/jpeg")


@router.post("/{photo}/prompt", openapi_extra=body_schema(PromptOptions))
async def prompt(
    request: Request, replica: ThisReplica, name: ClassName, photo: str
) -> PromptedMasks:
    """Like `/v1/prompt`, on a stored photo, so that it need not be sent with every click."""
    options = await read_json(request, PromptOptions)
    read = partial(_read_photo, replica, name, photo)
    return await replica.infer(request, read, lambda cascade, one: cascade.prompt(one, options))


@router.post("/{photo}/channels")
def set_channels(
    replica: ThisReplica,
    name: ClassName,
    photo: str,
    channels: Annotated[str, Query(min_length=1, description="A[,B[,C]], by number or by name.")],
    if_version: IfVersion,
) -> ExampleList:
    """Choose the channels to use for this photo, and for all in use that have the same ones.

    Their labels stay. `if_version` is the set's.
    """
    kept = replica.registry.examples(name)
    choose_channels(kept, photo, Reading.checked(channels=channels), if_version)
    return kept.read().listing()


@router.put("/{photo}", openapi_extra=body_schema(Labelling))
async def label(
    request: Request, replica: ThisReplica, name: ClassName, photo: str, if_version: IfVersion
) -> Example:
    """Label a photo. The class's next version learns from it."""
    body = await read_json(request, Labelling)
    if (body.kind == "mask") != bool(body.labels and body.labels.objects):
        raise ParameterError(
            "`labels.objects` is required if `kind` is mask, and otherwise must be empty"
        )

    def change() -> Example:
        kept, labels = replica.registry.examples(name), body.labels
        if body.kind != "mask":
            void = labels.void if labels and body.kind != "positive" else None
            labels = Labels(void=void) if void else None
        if labels is not None:
            size = Photo.from_bytes(kept.store.photo(kept.find(photo))).size
            check = partial(checked_rle, size=size)
            labels = Labels(
                objects=tuple(map(check, labels.objects)),
                separate=labels.separate,
                void=labels.void and check(labels.void),
                rejected=labels.rejected and check(labels.rejected),
            )
            if not all(mask.area() for mask in labels.objects):
                raise ParameterError("an object's mask is empty")
            is_all_void = labels.void and labels.void.area() == size.width * size.height
            if body.kind == "negative" and is_all_void:
                raise ParameterError(
                    "a negative cannot be all void; leave some pixels outside `void`"
                )
        is_correction = body.correction or bool(labels and labels.rejected)
        return kept.label(
            photo, if_version, body.kind, labels, correction=is_correction, removed=body.removed
        )

    return await run_in_threadpool(change)


@router.delete("/{photo}")
def delete(replica: ThisReplica, name: ClassName, photo: str, if_version: IfVersion) -> ExampleList:
    """Delete one example. The answer says where copies may remain."""
    return forgetting.forget(replica.registry, name, photo=photo, if_version=if_version)


async def _read_photo(replica: Replica, name: str, photo: str) -> bytes:
    def read() -> bytes:
        kept = replica.registry.examples(name)
        return kept.store.photo(kept.find(photo))

    return await run_in_threadpool(read)


def _inside(box: str, size: Size) -> tuple[int, int, int, int]:
    x, y, width, height = map(int, box.split(","))
    if not (0 < width <= size.width - x and 0 < height <= size.height - y):
        raise ParameterError(f"the box must lie in the image, which is {size.width}x{size.height}")
    return x, y, width, height
