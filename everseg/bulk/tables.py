"""A run as tables for a spreadsheet: a row an object, and a row a photo and class."""

import csv
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from tempfile import TemporaryFile

from everseg.bulk.folder import OutputFolder
from everseg.bulk.segmenter import BulkResult, BulkSettings
from everseg.bulk.writers import Writer
from everseg_core.answers import Instance, Instances, Region
from everseg_core.names import name_key
from everseg_registry.release import Release

_FORMULA = ("=", "+", "-", "@", "\t", "\r")
_OBJECT = ["file", "frame", "label", "layer", "confidence", "area", "x", "y", "width", "height"]
_LENGTHS = ["perimeter", "axis_major_length", "axis_minor_length", "skeleton_length", "max_width"]


@contextmanager
def objects_csv(folder: OutputFolder, name: str, job: BulkSettings) -> Iterator[Writer]:
    """A row for each object, or each class's mask. Measures are named as by `regionprops_table`."""
    channels = 1

    def write(outcome: BulkResult, _: str) -> None:
        nonlocal channels
        source = outcome.task.source
        for number, one in enumerate(job.read(outcome.answer).regions, 1):
            row: list[object] = [source.file, source.position.get("frame"), one.label, one.layer]
            row += [f"{one.confidence:.4f}", _area(one), *one.bbox, source.position.get("page")]
            row += [one.track, number] if isinstance(one, Instance) else [None, None]
            if (measures := one.measures) is not None:
                lengths = [getattr(measures, length) for length in _LENGTHS]
                row += [one.area, *measures.centroid, *lengths, *measures.intensity_mean]
                channels = max(channels, len(measures.intensity_mean))
            print(json.dumps([*row, one.scale]), file=rows)

    # The rows wait, since the header depends on the photo with the most channels.
    with _table(folder, name) as add_row, TemporaryFile("w+", dir=folder.path) as rows:
        yield write
        header = [*_OBJECT, "page", "track", "object"]
        if job.options.measures:
            header += ["area_pixels", "centroid-0", "centroid-1", *_LENGTHS]
            header += [f"intensity_mean{f'-{n}' if channels > 1 else ''}" for n in range(channels)]
        add_row([*header, "scale"])
        rows.seek(0)
        for *row, scale in map(json.loads, rows):
            add_row([*row, *[None] * (len(header) - len(row)), scale])


@contextmanager
def counts_csv(
    folder: OutputFolder, name: str, job: BulkSettings, release: Release
) -> Iterator[Writer]:
    """A class that did not look has no count, nor has one whose objects were not told apart."""

    def write(outcome: BulkResult, _: str) -> None:
        source, answer = outcome.task.source, job.read(outcome.answer)
        counts = Counter(one.label for one in answer.regions)
        areas: dict[str, float] = dict.fromkeys(counts, 0)
        for one in answer.regions:
            areas[one.label] += _area(one)
        unmasked = {*json.loads(outcome.answer).get("tags", ()), *answer.unchecked}
        uncounted = unmasked if isinstance(answer, Instances) else unmasked.union(counts)
        place = [source.file, source.position.get("frame"), source.position.get("page")]
        for label in labels:
            count = None if label in uncounted else counts[label]
            area = None if label in unmasked else areas.get(label, 0)
            truncated = str(label in answer.truncated).lower()
            add_row([*place, label, count, area, truncated, answer.scales.get(label)])

    named = set(map(name_key, job.options.classes))
    labels = [entry.name for entry in release.classes if not named or name_key(entry.name) in named]
    with _table(folder, name) as add_row:
        add_row(["file", "frame", "page", "label", "count", "area", "truncated", "scale"])
        yield write


def _area(region: Region) -> float:
    """In the unit of `pixel_size`, if there is one."""
    area = region.area if region.measures is None else region.measures.area
    return int(area) if area == region.area else area


@contextmanager
def _table(folder: OutputFolder, name: str) -> Iterator[Callable[[Sequence[object]], object]]:
    """Spreadsheets need the byte order mark, and would run some texts as formulas."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA) else cell

    with (
        folder.draft(name) as path,
        path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        table = csv.writer(file)
        yield lambda row: table.writerow(map(inert, row))
