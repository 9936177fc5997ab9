"""Tracking, as a stage of a run.

The ledger stores each frame's answer before tracking, so a resumed run sees the same answers and
finds the same tracks.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import groupby

from pydantic_core import to_json

from everseg.bulk.folder import OutputFolder
from everseg.bulk.segmenter import BulkResult
from everseg.bulk.writers import Writer
from everseg.tracking.lines import Line
from everseg_core.answers import Instances


def tracked(outcomes: Iterable[BulkResult], lines: Sequence[Line] | None) -> Iterator[BulkResult]:
    """Add tracks to each video's results. If `lines` is None, pass them through."""
    if lines is None:
        yield from outcomes
    else:
        for file, video in groupby(outcomes, lambda outcome: outcome.task.source.file):
            yield from _follow(video, file, lines)


@contextmanager
def tracks_json(folder: OutputFolder, name: str) -> Iterator[Writer]:
    """Write the tracks, sorted on disk because they end in any order."""
    video = 0

    def write(outcome: BulkResult, _: str) -> None:
        nonlocal video
        if outcome.tracked is not None:
            rows = [(video, t.track, json.dumps(t.model_dump())) for t in outcome.tracked.ended]
            ended.executemany("INSERT INTO tracks VALUES (?, ?, ?)", rows)
            video += outcome.tracked.is_last

    with closing(sqlite3.connect("")) as ended:
        ended.execute("CREATE TABLE tracks (video, track, text, PRIMARY KEY (video, track))")
        yield write
        with folder.draft(name) as path, path.open("w", encoding="ascii", newline="\n") as file:
            file.write("[")
            rows = ended.execute("SELECT text FROM tracks ORDER BY video, track")
            file.writelines(f"{',' if n else ''}\n{text}" for n, (text,) in enumerate(rows))
            file.write("\n]\n")


def _follow(video: Iterable[BulkResult], file: str, lines: Sequence[Line]) -> Iterator[BulkResult]:
    from everseg.tracking.tracker import Tracker  # SciPy is slow to load

    def frames() -> Iterator[tuple[BulkResult, Instances, float]]:
        for outcome in video:
            if (frame := outcome.task.source.frame) is None or outcome.error is not None:
                others.append(outcome)
            else:
                yield outcome, Instances.model_validate_json(outcome.answer), frame.seconds

    others: list[BulkResult] = []
    for outcome, frame in Tracker[BulkResult](file, lines).follow(frames()):
        yield from others
        others.clear()
        fields = json.loads(outcome.answer) | frame.answer.model_dump(mode="json")
        fields.pop("doubtful", None)
        yield replace(outcome, answer=to_json(fields).decode(), tracked=frame)
    yield from others
