"""A run into a folder, which a later run can take up again."""

import logging
import os
import re
import shutil
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from itertools import count
from pathlib import Path

from everseg.bulk.formats import Format
from everseg.bulk.ledger import Ledger
from everseg.bulk.segmenter import CUTOUT, CUTOUTS, OVERLAY, BulkResult, BulkSettings, BulkTask
from everseg.bulk.sources import Source
from everseg.bulk.writers import (
    Writer,
    coco_json,
    json_lines,
    objects_csv,
    overlay_videos,
    yolo_dataset,
)
from everseg_cascade.classes.names import DEFAULT_LAYER, file_stem
from everseg_cascade.errors import ConflictError
from everseg_registry.blobs import digest_of
from everseg_registry.release import Release

Answer = Callable[[Iterable[BulkTask]], Iterator[BulkResult]]

_PICTURE = re.compile(r"\.(overlay|cutout|cutouts/[^/]+|([^./]+-)?labels)\.png$")
_LISTINGS = {Format.JSONL: "results.jsonl", Format.COCO: "coco.json", Format.CSV: "objects.csv"}
_MAX_LAYER_BYTES = 64


def pictures_for(formats: Collection[Format], release: Release) -> dict[str, str | None]:
    """As `BulkSettings.pictures`. No ending ends another, so distinct stems never collide."""
    endings = {Format.OVERLAY: OVERLAY, Format.CUTOUT: CUTOUT}
    pictures: dict[str, str | None] = {endings[kind]: None for kind in endings if kind in formats}
    if Format.PNG in formats:
        for layer in sorted({entry.layer for entry in release.classes} or {DEFAULT_LAYER}):
            lead = "" if layer == DEFAULT_LAYER else f"{_short_stem(layer)}-"
            pictures[f".{lead}labels.png"] = layer
    return pictures


def write_run(
    sources: Iterable[Source],
    answer: Answer,
    job: BulkSettings,
    release: Release,
    folder: Path,
    formats: Collection[Format],
    *,
    resume: bool,
) -> Generator[BulkResult, None, None]:
    """Yields each image's outcome once it is written. Images that failed are tried again.

    The listings also hold what earlier runs with the same settings answered for other images.
    """

    def tasks() -> Iterator[BulkTask]:
        inside = os.path.realpath(folder) + os.sep
        for source in sources:
            real = os.path.realpath(source.file)
            if real.startswith(inside) and _is_output(real.removeprefix(inside), source, ledger):
                continue  # The output folder lies among the inputs.
            stem, known = ledger.recall(source) or ("", None)
            # A power loss can leave a file empty, and users delete some.
            is_whole = all(
                _has_content(folder / (stem + ending)) for ending in job.pictures_of(source)
            )
            yield BulkTask(source, known if is_whole else None)

    folder.mkdir(parents=True, exist_ok=True)
    if Format.YOLO in formats:
        _check_no_labels(folder)
    with ExitStack() as stack:
        ledger = stack.enter_context(Ledger.open(folder, _settings(job, release), resume=resume))
        if ledger.dropped_answers:
            _set_aside([folder / name for kind, name in _LISTINGS.items() if kind in formats])
        failed = stack.enter_context(json_lines(folder / "errors.jsonl", keep_empty=False))
        opening: dict[Format, Callable[[], AbstractContextManager[Writer]]] = {
            Format.JSONL: lambda: json_lines(folder / _LISTINGS[Format.JSONL]),
            Format.COCO: lambda: coco_json(folder / _LISTINGS[Format.COCO], job, release),
            Format.CSV: lambda: objects_csv(folder / _LISTINGS[Format.CSV], job),
            Format.YOLO: lambda: yolo_dataset(folder, job, release),
            Format.OVERLAY: lambda: overlay_videos(folder, job),
        }
        writers = {
            kind: stack.enter_context(opening[kind]()) for kind in opening if kind in formats
        }
        for outcome in answer(tasks()):
            stem = ledger.stem_for(outcome.task.source)
            if outcome.error is None and outcome.task.known is None:
                _store(outcome, stem, folder, ledger)
            for write in writers.values() if outcome.error is None else [failed]:
                write(outcome, stem)
            yield outcome
        for source, stem, known in ledger.earlier():
            if source.frame or "://" in source.location or Path(source.location).exists():
                for kind in writers.keys() & _LISTINGS.keys():
                    writers[kind](BulkResult(BulkTask(source, known), known), stem)


def _store(outcome: BulkResult, stem: str, folder: Path, ledger: Ledger) -> None:
    """The pictures first, so that whatever the ledger lists is there."""
    if CUTOUT in outcome.pictures:
        shutil.rmtree(folder / (stem + CUTOUTS), ignore_errors=True)
    for ending, picture in outcome.pictures.items():
        path = folder / (stem + ending)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(picture)
    ledger.record(outcome.task.source, stem, outcome.answer)


def _is_output(place: str, source: Source, ledger: Ledger) -> bool:
    path = Path(place)
    if path.parts[0] == "images" and len(path.parts) > 1:
        return ledger.holds(Path(*path.parts[1:]).with_suffix("").as_posix(), other_than=source)
    return _PICTURE.search(path.as_posix()) is not None


def _check_no_labels(folder: Path) -> None:
    """Labels that somebody made must not give way to predictions."""
    mark = folder / ".everseg-yolo"
    if not mark.exists() and ((folder / "data.yaml").exists() or any(folder.glob("labels/*"))):
        raise ConflictError(
            f"{folder} holds YOLO labels that everseg did not write; choose another --out"
        )
    mark.touch()


def _set_aside(listings: Sequence[Path]) -> None:
    """They may list images that this run will not meet."""
    for path in filter(Path.exists, listings):
        names = (path.with_name(f"{path.name}.earlier-{number}") for number in count(1))
        kept = path.rename(next(name for name in names if not name.exists()))
        logging.getLogger(__name__).warning(
            "the settings changed, so %s is now %s", path, kept.name
        )


def _short_stem(layer: str) -> str:
    """With an image's stem, it must fit a file's name."""
    stem = file_stem(layer).encode()
    if len(stem) <= _MAX_LAYER_BYTES:
        return stem.decode()
    return f"{stem[: _MAX_LAYER_BYTES - 9].decode(errors='ignore')}-{digest_of(stem)[:8]}"


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _settings(job: BulkSettings, release: Release) -> dict[str, str]:
    """All that an answer and its pictures depend on. The time tells registries apart."""
    return {
        "--release": f"{release.number} (of {release.time.isoformat(' ')})",
        "--precision": job.hardware.precision,
        "the pictures": ", ".join(job.pictures) or "none",
        **{name: str(value) for name, value in job.options.model_dump(mode="json").items()},
    }
