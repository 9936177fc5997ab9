"""A run into a folder, which a later run can take up again."""

import os
import re
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

from everseg.bulk.formats import Format
from everseg.bulk.ledger import Ledger
from everseg.bulk.segmenter import BulkResult, BulkSettings, BulkTask
from everseg.bulk.sources import Source
from everseg.bulk.writers import coco_json, json_lines
from everseg_cascade.classes.names import DEFAULT_LAYER, file_stem
from everseg_registry.release import Release

Answer = Callable[[Iterable[BulkTask]], Iterator[BulkResult]]

_PICTURE = re.compile(r"\.(overlay|([^./]+-)?labels)\.png$")


def pictures_for(formats: Collection[Format], release: Release) -> dict[str, str | None]:
    """As `BulkSettings.pictures`. No ending ends another, so distinct stems never collide."""
    pictures: dict[str, str | None] = {".overlay.png": None} if Format.OVERLAY in formats else {}
    if Format.PNG in formats:
        for layer in sorted({entry.layer for entry in release.classes} or {DEFAULT_LAYER}):
            lead = "" if layer == DEFAULT_LAYER else f"{file_stem(layer)}-"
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
    """Yields each image's outcome once it is written. Images that failed are tried again."""

    def tasks() -> Iterator[BulkTask]:
        inside = os.path.realpath(folder) + os.sep
        for source in sources:
            if _PICTURE.search(source.file) and os.path.realpath(source.file).startswith(inside):
                continue  # The output folder lies among the inputs.
            stem, known = ledger.recall(source) or ("", None)
            # A power loss can leave a file empty, and users delete some.
            is_whole = all(_has_content(folder / (stem + ending)) for ending in job.pictures)
            yield BulkTask(source, known if is_whole else None)

    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        ledger = stack.enter_context(Ledger.open(folder, _settings(job, release), resume=resume))
        failed = stack.enter_context(json_lines(folder / "errors.jsonl", keep_empty=False))
        writers = []
        if Format.JSONL in formats:
            writers.append(stack.enter_context(json_lines(folder / "results.jsonl")))
        if Format.COCO in formats:
            writers.append(stack.enter_context(coco_json(folder / "coco.json", release)))
        for outcome in answer(tasks()):
            if outcome.error is None and outcome.task.known is None:
                _store(outcome, folder, ledger)
            for write in writers if outcome.error is None else [failed]:
                write(outcome)
            yield outcome


def _store(outcome: BulkResult, folder: Path, ledger: Ledger) -> None:
    """The pictures first, so that whatever the ledger lists is there."""
    stem = ledger.stem_for(outcome.task.source)
    for ending, picture in outcome.pictures.items():
        path = folder / (stem + ending)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(picture)
    ledger.record(outcome.task.source, stem, outcome.answer)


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
