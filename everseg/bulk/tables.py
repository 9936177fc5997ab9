"""A run's results as CSV tables: one row for each object, or for each photo and class."""

import csv
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from tempfile import TemporaryFile

from everseg.bulk.folder import OutputFolder
from everseg.bulk.segmenter import BulkResult, BulkSettings
from everseg.bulk.writers import Writer
from everseg_core.answers import Instance, Instances, MaskAnswer, MaskRegion
from everseg_core.names import name_key
from everseg_registry.release import Release

_FORMULA = ("=", "+", "-", "@", "\t", "\r")
_OBJECT = ["file", "frame", "label", "layer", "confidence", "area", "x", "y", "width", "height"]
_LENGTHS = ["perimeter", "axis_major_length", "axis_minor_length", "skeleton_length", "max_width"]


@contextmanager
def objects_csv(folder: OutputFolder, name: str, job: BulkSettings) -> Iterator[Writer]:
    """Write a row for each object or class mask, with `regionprops_table`'s column names."""
    channels, unit = 1, _unit_column(job)

    def write(outcome: BulkResult, _: str) -> None:
        nonlocal channels
        source, answer = outcome.task.source, job.read(outcome.answer)
        for number, one in enumerate(answer.regions, 1):
            row: list[object] = [source.file, source.position.get("frame"), one.label, one.layer]
            row += [f"{one.confidence:.4f}", _area(one), *one.bbox, source.position.get("page")]
            row += [one.track, number] if isinstance(one, Instance) else [None, None]
            if (measures := one.measures) is not None:
                lengths = [getattr(measures, length) for length in _LENGTHS]
                row += [one.area, *measures.centroid, *lengths, *measures.intensity_mean]
                channels = max(channels, len(measures.intensity_mean))
            last = [one.scale, str(_is_on_border(one, answer)).lower(), *[answer.unit] * len(unit)]
            print(json.dumps([row, last]), file=rows)

    # Buffer the rows, since the header depends on the photo with the most channels.
    with _table(folder, name) as add_row, TemporaryFile("w+", dir=folder.path) as rows:
        yield write
        header = [*_OBJECT, "page", "track", "object"]
        if job.options.measures:
            header += ["area_pixels", "centroid-0", "centroid-1", *_LENGTHS]
            header += [f"intensity_mean{f'-{n}' if channels > 1 else ''}" for n in range(channels)]
        add_row([*header, "scale", "on_border", *unit])
        rows.seek(0)
        for row, last in map(json.loads, rows):
            add_row([*row, *[None] * (len(header) - len(row)), *last])


@contextmanager
def counts_csv(
    folder: OutputFolder, name: str, job: BulkSettings, release: Release
) -> Iterator[Writer]:
    """Write a row for each photo and class. A skipped or uncounted class has an empty count."""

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
            row = [*place, label, count, area, truncated, answer.scales.get(label)]
            add_row(row + [answer.unit] * len(unit))

    unit = _unit_column(job)
    named = set(map(name_key, job.options.classes))
    labels = [entry.name for entry in release.classes if not named or name_key(entry.name) in named]
    with _table(folder, name) as add_row:
        add_row(["file", "frame", "page", "label", "count", "area", "truncated", "scale", *unit])
        yield write


def _unit_column(job: BulkSettings) -> list[str]:
    """The `unit` column, if files' own pixel sizes scale the measures. Empty cells mean pixels."""
    return ["unit"] * (job.options.measure and job.options.pixel_size is None)


def _is_on_border(region: MaskRegion, answer: MaskAnswer) -> bool:
    x, y, width, height = region.bbox
    return 0 in (x, y, answer.width - x - width, answer.height - y - height)


def _area(region: MaskRegion) -> float:
    """A region's area, scaled by the pixel size if there is one."""
    area = region.area if region.measures is None else region.measures.area
    return int(area) if area == region.area else area


@contextmanager
def _table(folder: OutputFolder, name: str) -> Iterator[Callable[[Sequence[object]], object]]:
    """Yield a row writer that adds a BOM and escapes formulas, as spreadsheets need."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA) else cell

    with (
        folder.draft(name) as path,
        path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        table = csv.writer(file)
        yield lambda row: table.writerow(map(inert, row))
