"""Writing a run's results to a folder, so that a later run can resume."""

import os
import re
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from itertools import chain, groupby
from pathlib import Path

from everseg.bulk.earlier import earlier_results
from everseg.bulk.folder import OutputFolder, State
from everseg.bulk.formats import Format
from everseg.bulk.ledger import Ledger
from everseg.bulk.segmenter import (
    CUTOUT,
    CUTOUTS,
    GEOTIFF,
    OBJECTS,
    OVERLAY,
    BulkResult,
    BulkSettings,
    BulkTask,
)
from everseg.bulk.sources import Source
from everseg.bulk.tables import counts_csv, objects_csv
from everseg.bulk.tracking import tracked, tracks_json
from everseg.bulk.writers import (
    Writer,
    coco_json,
    json_lines,
    overlay_videos,
    yolo_dataset,
)
from everseg.bulk.yolo_set import class_list
from everseg_core.names import DEFAULT_LAYER, file_stem
from everseg_core.options import Options
from everseg_registry.blobs import digest_of
from everseg_registry.release import Release

Answerer = Callable[[Iterable[BulkTask]], Iterator[BulkResult]]

_PICTURE = re.compile(r"\.(overlay|objects|cutout|cutouts/[^/]+|([^./]+-)?labels)\.png$")
_LISTINGS = {Format.JSONL: "results.jsonl", Format.COCO: "coco.json", Format.CSV: "objects.csv"}
_ERRORS, _TRACKS, _COUNTS = "errors.jsonl", "tracks.json", "counts.csv"
_MAX_LAYER_BYTES = 64


def pictures_for(formats: Collection[Format], release: Release) -> dict[str, str | None]:
    """Build `BulkSettings.pictures`. No ending is a suffix of another, so names never collide."""
    endings = {Format.OVERLAY: OVERLAY, Format.CUTOUT: CUTOUT, Format.OBJECTS: OBJECTS}
    pictures: dict[str, str | None] = {endings[kind]: None for kind in endings if kind in formats}
    if Format.PNG in formats:
        for layer in sorted({entry.layer for entry in release.classes} or {DEFAULT_LAYER}):
            lead = "" if layer == DEFAULT_LAYER else f"{_short_stem(layer)}-"
            pictures[f".{lead}labels.png"] = layer
    return pictures


def write_run(
    sources: Iterable[Source],
    answer: Answerer,
    job: BulkSettings,
    release: Release,
    path: Path,
    formats: Collection[Format],
    *,
    resume: bool,
) -> Generator[BulkResult, None, None]:
    """Yield each image's result once it is written. Images that failed before are retried.

    The listings also hold what earlier runs with the same settings answered for other images.
    """

    def tasks() -> Iterator[BulkTask]:
        inside = os.path.realpath(path) + os.sep
        for source in sources:
            real = os.path.realpath(source.file)
            place = Path(real.removeprefix(inside))
            if real.startswith(inside) and _is_output(place, source, folder, ledger):
                continue  # The output folder lies among the inputs.
            stem, known = ledger.recall(source) or ("", None)
            # A power loss can leave a file empty, and users delete some.
            names = [stem + ending for ending in job.pictures_of(source)]
            names += [name for name in folder.names_of(stem) if _is_geotiff_of(name, names)]
            is_whole = source.fault is None and all(_has_content(path / name) for name in names)
            # Tracking needs an answer that includes the doubtful objects.
            is_whole &= not getattr(job.options, "doubtful", False) or '"doubtful":[' in (
                known or ""
            )
            yield BulkTask(source, known if is_whole else None)

    def answered() -> Iterator[BulkResult]:
        for file, outcomes in groupby(answer(tasks()), lambda outcome: outcome.task.source.path):
            for outcome in outcomes:
                source = outcome.task.source
                is_cut_short = outcome.error is not None and source.index is None
                if is_cut_short or (source.index is not None and outcome.task.known is None):
                    ledger.record_unfinished(file)
                if outcome.error is None and outcome.task.known is None:
                    _store(outcome, folder, ledger)
                if source.frame is not None:
                    ledger.record_lines(source, job.lines)
                yield outcome
            if not is_cut_short:
                ledger.record_finished(file)

    path.mkdir(parents=True, exist_ok=True)
    with Ledger.open(path) as ledger, ExitStack() as stack:
        folder = OutputFolder(path, ledger)
        listings = {kind: name for kind, name in _LISTINGS.items() if kind in formats}
        tracks = [] if job.lines is None else [_TRACKS]
        counts = [_COUNTS] if Format.CSV in formats else []
        for name in [*listings.values(), *tracks, *counts, _ERRORS]:
            folder.require(name)
        classes = [entry.name for entry in release.classes]
        names = class_list(folder, classes) if Format.YOLO in formats else []
        defaults = _as_texts(type(job.options)())
        if ledger.begin(_settings(job, release), defaults, resume=resume):
            # They may list images that this run will not see.
            for name in [*listings.values(), *tracks, *counts]:
                folder.set_aside(name, "the settings changed")
        failed = stack.enter_context(json_lines(folder, _ERRORS, keep_empty=False))
        opening: dict[Format, Callable[[], AbstractContextManager[Writer]]] = {
            Format.YOLO: lambda: yolo_dataset(folder, job, names),
            Format.JSONL: lambda: json_lines(folder, listings[Format.JSONL]),
            Format.COCO: lambda: coco_json(folder, listings[Format.COCO], job, release),
            Format.CSV: lambda: objects_csv(folder, listings[Format.CSV], job),
            Format.OVERLAY: lambda: overlay_videos(folder, ledger, job),
        }
        writers = {
            kind: stack.enter_context(opening[kind]()) for kind in opening if kind in formats
        }
        listers = [writers.pop(kind) for kind in listings]
        listers += [stack.enter_context(tracks_json(folder, name)) for name in tracks]
        listers += [stack.enter_context(counts_csv(folder, name, job, release)) for name in counts]
        for outcome in chain(tracked(answered(), job.lines), earlier_results(folder, ledger)):
            if outcome.error is not None:
                failed(outcome, "")
            else:
                stem = ledger.stem_for(outcome.task.source)
                for write in listers if outcome.is_earlier else [*writers.values(), *listers]:
                    write(outcome, stem)
            if not outcome.is_earlier:
                yield outcome


def _store(outcome: BulkResult, folder: OutputFolder, ledger: Ledger) -> None:
    """Write the pictures and then the ledger's record, so that whatever is recorded exists."""
    stem = ledger.stem_for(outcome.task.source)
    pictures = {stem + ending: picture for ending, picture in outcome.pictures.items()}
    for name in set(folder.names_of(stem)).difference(pictures):
        is_cutout = CUTOUT in outcome.pictures and name.startswith(f"{stem}{CUTOUTS}/")
        if is_cutout or _is_geotiff_of(name, pictures):
            folder.remove(name)
    for name, picture in pictures.items():
        folder.write(name, picture, stem)
    ledger.record(outcome.task.source, stem, outcome.answer)


def _is_geotiff_of(name: str, pictures: Collection[str]) -> bool:
    """Whether `name` is the GeoTIFF of one of `pictures`."""
    return name.endswith(GEOTIFF) and f"{name.removesuffix(GEOTIFF)}.png" in pictures


def _is_output(place: Path, source: Source, folder: OutputFolder, ledger: Ledger) -> bool:
    if folder.wrote(place.as_posix()):
        return True
    if place.parts[0] == "images" and len(place.parts) > 1:
        stem = Path(*place.parts[1:]).with_suffix("").as_posix()
        return folder.state(place.as_posix()) is State.UNKNOWN and ledger.holds(stem, source)
    return _PICTURE.search(place.as_posix()) is not None


def _short_stem(layer: str) -> str:
    """A layer's file stem, shortened to fit in a file name beside an image's stem."""
    stem = file_stem(layer).encode()
    if len(stem) <= _MAX_LAYER_BYTES:
        return stem.decode()
    return f"{stem[: _MAX_LAYER_BYTES - 9].decode(errors='ignore')}-{digest_of(stem)[:8]}"


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _settings(job: BulkSettings, release: Release) -> dict[str, str]:
    """Everything that an answer and its pictures depend on. The time identifies the registry."""
    return {
        "--release": f"{release.number} (of {release.time.isoformat(' ')})",
        "--precision": job.hardware.precision,
        "the pictures": ", ".join(job.pictures) or "none",
        **_as_texts(job.options),
    }


def _as_texts(options: Options) -> dict[str, str]:
    return {
        name: str(value)
        for name, value in options.model_dump(mode="json", exclude={"doubtful"}).items()
    }
