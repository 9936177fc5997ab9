"""The files that list a whole run. Each is written as a stream, and afresh on every run."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path

from everseg.bulk.copies import plain_copy
from everseg.bulk.folder import OutputFolder
from everseg.bulk.ledger import Ledger
from everseg.bulk.segmenter import BulkResult, BulkSettings
from everseg.bulk.sources import OVERLAY_VIDEO
from everseg.bulk.video import AddFrame, video_file
from everseg.bulk.yolo_set import place_of, write_class_list
from everseg.tracking.drawing import draw_totals
from everseg_core.answers import MaskAnswer
from everseg_core.drawing.pictures import png
from everseg_core.media.photo import Size
from everseg_core.media.stills import jpeg
from everseg_core.options import InstanceOptions
from everseg_datasets import Instance
from everseg_datasets.formats import coco, yolo
from everseg_datasets.model import Record
from everseg_registry.release import Release

Writer = Callable[[BulkResult, str], None]
"""Takes a result, and the image's stem in the output folder."""

_POLYGON_TOLERANCE = 0.8


def as_json(outcome: BulkResult) -> str:
    """Format a result as one line of JSON: `file`, then the answer or the error."""
    place = {"file": outcome.task.source.file, **outcome.task.source.position}
    if outcome.error is not None:
        return json.dumps(place | {"error": str(outcome.error), "code": outcome.error.code})
    return f"{json.dumps(place, separators=(',', ':'))[:-1]},{outcome.answer.removeprefix('{')}"


@contextmanager
def json_lines(folder: OutputFolder, name: str, *, keep_empty: bool = True) -> Iterator[Writer]:
    path = folder.path / name
    try:
        with folder.growing(name) as append:
            yield lambda outcome, _: append(f"{as_json(outcome)}\n".encode())
    finally:
        if not keep_empty and path.exists() and not path.stat().st_size:
            folder.remove(name)


@contextmanager
def coco_json(
    folder: OutputFolder, name: str, job: BulkSettings, release: Release
) -> Iterator[Writer]:
    """Write COCO JSON when the run ends: polygons for instances, or RLE for class masks."""

    def write(outcome: BulkResult, stem: str) -> None:
        source = outcome.task.source
        file = source.file
        if source.index is not None:
            file = _copy_image(outcome, folder, stem, job)
        elif "://" not in file and not Path(file).is_absolute():
            file = Path(os.path.relpath(source.path, folder.path.resolve())).as_posix()
        add(_record(file, job.read(outcome.answer)))

    categories = [
        coco.Category(id=c.id, name=c.name, supercategory=c.layer) for c in release.classes
    ]
    with (
        folder.draft(name) as path,
        coco.writer(
            path,
            categories,
            polygons=isinstance(job.options, InstanceOptions),
            tolerance=_POLYGON_TOLERANCE,
            info={"description": f"Predicted by everseg, release {release.number}"},
        ) as add,
    ):
        yield write


@contextmanager
def yolo_dataset(folder: OutputFolder, job: BulkSettings, names: Sequence[str]) -> Iterator[Writer]:
    """Write YOLO labels, and copy each image, since YOLO finds a label by its image's path."""

    def write(outcome: BulkResult, stem: str) -> None:
        record = _record(_copy_image(outcome, folder, stem, job), job.read(outcome.answer))
        write_classes_once()  # Only now, since the run may fail at its first image.
        text = yolo.label_text(record, indices, _POLYGON_TOLERANCE)
        folder.write(f"labels/{place_of(stem)}.txt", text.encode(), stem)

    indices = {name: index for index, name in enumerate(names)}
    write_classes_once = cache(partial(write_class_list, folder, names))
    yield write


@contextmanager
def overlay_videos(folder: OutputFolder, ledger: Ledger, job: BulkSettings) -> Iterator[Writer]:
    """Write overlay videos, one at a time. A frame of another video, or a repeat, starts anew."""
    add: AddFrame | None = None
    last = ("", 0)

    def write(outcome: BulkResult, _: str) -> None:
        nonlocal add, last
        source = outcome.task.source
        if source.frame is None:
            return
        if add is None or last[0] != source.path or last[1] >= source.frame.index:
            current.close()
            name = ledger.stem_of_file(source) + OVERLAY_VIDEO
            draft = current.enter_context(folder.draft(name))
            add = current.enter_context(video_file(draft, source.frame))
        last = (source.path, source.frame.index)
        picture = job.read(outcome.answer).of(job.photo_of(source)).overlay()
        if outcome.tracked is not None:
            draw_totals(picture, job.lines or (), outcome.tracked.totals)
        add(picture, source.frame)

    with ExitStack() as current:
        yield write


def _record(name: str, answer: MaskAnswer) -> Record:
    instances = [Instance(one.label, one.rle) for one in answer.regions]
    scores = [one.confidence for one in answer.regions]
    return Record(name, Size(answer.width, answer.height), instances, scores=scores)


def _copy_image(outcome: BulkResult, folder: OutputFolder, stem: str, job: BulkSettings) -> str:
    """Copy the image into the output folder, and return its name there."""
    source, place = outcome.task.source, f"images/{place_of(stem)}"
    if source.index is not None:
        name = place + (".jpg" if source.frame else ".png")
        if not outcome.is_earlier:
            photo = job.photo_of(source)
            folder.write(name, jpeg(photo) if source.frame else png(photo.decode()), stem)
        return name
    suffix, data = plain_copy(job.photo_of(source), Path(source.parts[-1]).suffix)
    if (folder.path / (place + suffix)).resolve() != Path(source.path).resolve():
        folder.write(place + suffix, data, stem)
    for other in folder.names_of(stem):
        if other.startswith("images/") and other != place + suffix:
            folder.remove(other)
    return place + suffix
