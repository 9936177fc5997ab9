"""The files that list a whole run. Each is written as a stream, and afresh on every run."""

import csv
import json
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from everseg.bulk.segmenter import BulkResult, BulkSettings
from everseg.bulk.sources import Source
from everseg.bulk.video import VideoWriter
from everseg_cascade.images.photo import Size
from everseg_cascade.options import InstanceOptions
from everseg_cascade.results import MaskAnswer
from everseg_datasets import Instance
from everseg_datasets.formats import coco, yolo
from everseg_datasets.model import Record
from everseg_registry.release import Release

Writer = Callable[[BulkResult, str], None]
"""Takes an outcome, and the image's stem in the output folder."""

_POLYGON_TOLERANCE = 0.8
_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def as_json(outcome: BulkResult) -> str:
    """One line: the answer or the error, with `file` in front."""
    source = outcome.task.source
    place: dict[str, object] = {"file": source.file}
    if source.frame is not None:
        place |= {"frame": source.frame.index, "seconds": source.frame.seconds}
    if outcome.error is not None:
        return json.dumps(place | {"error": str(outcome.error), "code": outcome.error.code})
    return f"{json.dumps(place, separators=(',', ':'))[:-1]},{outcome.answer.removeprefix('{')}"


@contextmanager
def json_lines(path: Path, *, keep_empty: bool = True) -> Iterator[Writer]:
    with path.open("w", encoding="utf-8", newline="\n", buffering=1) as file:
        try:
            yield lambda outcome, _: print(as_json(outcome), file=file)
        finally:
            is_empty = not file.tell()
    if is_empty and not keep_empty:
        path.unlink()


@contextmanager
def objects_csv(path: Path, job: BulkSettings) -> Iterator[Writer]:
    """A row for each object, or each class's mask. Spreadsheets need the byte order mark."""

    def write(outcome: BulkResult, _: str) -> None:
        source = outcome.task.source
        place = [_inert(source.file), source.frame.index if source.frame else ""]
        for one in job.read(outcome.answer).regions:
            names = [_inert(one.label), _inert(one.layer)]
            table.writerow([*place, *names, f"{one.confidence:.4f}", one.area, *one.bbox])

    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        table = csv.writer(file)
        header = ["file", "frame", "label", "layer", "confidence", "area"]
        table.writerow([*header, "x", "y", "width", "height"])
        yield write


@contextmanager
def coco_json(path: Path, job: BulkSettings, release: Release) -> Iterator[Writer]:
    """Polygons for each object, or run lengths for each class. It appears only when it is whole."""

    def write(outcome: BulkResult, stem: str) -> None:
        source = outcome.task.source
        name = source.file
        if source.frame is not None:
            name = f"images/{_keep_image(source, path.parent, stem)}"
        elif "://" not in name and not Path(name).is_absolute():
            name = Path(os.path.relpath(Path(source.location), path.parent.resolve())).as_posix()
        add(_record(name, job.read(outcome.answer)))

    categories = [
        coco.Category(id=c.id, name=c.name, supercategory=c.layer) for c in release.classes
    ]
    path.unlink(missing_ok=True)
    with coco.writer(
        path,
        categories,
        polygons=isinstance(job.options, InstanceOptions),
        tolerance=_POLYGON_TOLERANCE,
        info={"description": f"Predicted by everseg, release {release.number}"},
    ) as add:
        yield write


@contextmanager
def yolo_dataset(folder: Path, job: BulkSettings, release: Release) -> Iterator[Writer]:
    """With a copy of each image, since YOLO finds a label by its image's path."""

    def write(outcome: BulkResult, stem: str) -> None:
        add(_record(_keep_image(outcome.task.source, folder, stem), job.read(outcome.answer)))

    names = [entry.name for entry in release.classes]
    with yolo.writer(folder, names, _POLYGON_TOLERANCE) as add:
        yield write


@contextmanager
def overlay_videos(folder: Path, job: BulkSettings) -> Iterator[Writer]:
    def write(outcome: BulkResult, stem: str) -> None:
        source = outcome.task.source
        if source.frame is not None and source.frame.image:
            # A second video of one name is told apart by what its first frame's stem gained.
            video, frame = stem.split("/")
            gain = frame.partition(".")[2].replace("jpg", "-again")
            path = paths.setdefault(source.file, folder / f"{video}{gain}.overlay.mp4")
            picture = job.read(outcome.answer).of(source.photo()).overlay()
            videos.write(path, picture, source.frame.rate)

    paths: dict[str, Path] = {}
    with closing(VideoWriter()) as videos:
        yield write


def _record(name: str, answer: MaskAnswer) -> Record:
    instances = [Instance(one.label, one.rle) for one in answer.regions]
    scores = [one.confidence for one in answer.regions]
    return Record(name, Size(answer.width, answer.height), instances, scores=scores)


def _keep_image(source: Source, folder: Path, stem: str) -> str:
    """Returns its name within `images`."""
    name = stem + (Path(source.parts[-1]).suffix[:8] or ".jpg")
    path = folder / "images" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if source.frame is None:
        if path.resolve() != Path(source.location).resolve():
            path.write_bytes(source.photo().data)
    elif source.frame.image:
        source.photo().decode().save(path, quality=95)
    return name


def _inert(text: str) -> str:
    """A spreadsheet would run it as a formula."""
    return f"'{text}" if text.startswith(_FORMULA) else text
