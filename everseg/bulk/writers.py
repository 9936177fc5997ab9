"""The files that list a whole run. Each is written as a stream, and afresh on every run."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO

from everseg.bulk.segmenter import BulkResult
from everseg_registry.release import Release

Writer = Callable[[BulkResult], None]


def as_json(outcome: BulkResult) -> str:
    """One line: the answer or the error, with `file` in front."""
    file = outcome.task.source.file
    if outcome.error is not None:
        return json.dumps({"file": file, "error": str(outcome.error), "code": outcome.error.code})
    return f'{{"file":{json.dumps(file)},{outcome.answer.removeprefix("{")}'


@contextmanager
def json_lines(path: Path, *, keep_empty: bool = True) -> Iterator[Writer]:
    with path.open("w", encoding="utf-8", newline="\n", buffering=1) as file:
        try:
            yield lambda outcome: print(as_json(outcome), file=file)
        finally:
            is_empty = not file.tell()
    if is_empty and not keep_empty:
        path.unlink()


@contextmanager
def coco_json(path: Path, release: Release) -> Iterator[Writer]:
    """A dataset with one annotation a class and image. It appears only when it is whole."""
    categories = [{"id": c.id, "name": c.name, "supercategory": c.layer} for c in release.classes]
    info = {"description": f"Predicted by everseg, release {release.number}"}
    image_ids, annotation_ids = count(1), count(1)

    def write(outcome: BulkResult) -> None:
        answer, image_id = json.loads(outcome.answer), next(image_ids)
        size = {side: answer[side] for side in ("width", "height")}
        _append(images, {"id": image_id, "file_name": outcome.task.source.file, **size})
        for segment in answer["segments"]:
            annotation = {
                "id": next(annotation_ids),
                "image_id": image_id,
                "category_id": segment["id"],
                "segmentation": segment["mask"],
                "area": segment["area"],
                "bbox": segment["bbox"],
                "iscrowd": 0,
                "score": segment["confidence"],
            }
            _append(annotations, annotation)

    path.unlink(missing_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    with (
        tempfile.TemporaryFile(dir=path.parent) as images,
        tempfile.TemporaryFile(dir=path.parent) as annotations,
    ):
        yield write
        with draft.open("wb") as file:
            file.write(json.dumps({"info": info, "categories": categories})[:-1].encode())
            for name, items in {"images": images, "annotations": annotations}.items():
                file.write(f',\n"{name}": [\n'.encode())
                items.seek(0)
                shutil.copyfileobj(items, file)
                file.write(b"\n]")
            file.write(b"}\n")
    draft.replace(path)


def _append(items: IO[bytes], item: object) -> None:
    # ASCII, since pycocotools opens the file in the locale's encoding.
    items.write((b",\n" if items.tell() else b"") + json.dumps(item).encode("ascii"))
