"""What tracking counts in two videos, and what it adds to the time of `--instances`.

    python benchmarks/tracking.py VIDEOS --registry DIR [--row cars|bottles]... [--work DIR]

VIDEOS holds Intel's samples as cars.mp4 and bottles.mp4. The registry has the starter classes, and
is left as it is. Answers are kept in --work, so a run that is stopped goes on. See docs/video.md.
"""

import argparse
import json
import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from harness.report import machine, show

import everseg
from everseg.bulk.segmenter import BulkResult, BulkSettings, BulkTask, Segmenter
from everseg.bulk.sources import list_videos
from everseg.bulk.tracking import tracked
from everseg.tracking.lines import Line
from everseg_cascade.networks.hardware import Hardware
from everseg_core.media.stills import jpeg
from everseg_core.media.video import read_frames
from everseg_core.options import InstanceOptions
from everseg_registry.registry import Registry

BOXES = {
    64: ["282,274,478,432"],
    80: ["272,70,437,339"],
    208: ["80,84,249,417", "311,116,484,413"],
    224: ["308,0,445,170", "70,337,227,432"],
    328: ["147,0,320,261"],
}
"""The manual's: model-labelled cars, by frame."""


def teach(video: Path, starters: Path, work: Path) -> Path:
    registry, frames = work / "registry", work / "frames"
    if not registry.exists():
        frames.mkdir(exist_ok=True)
        for frame in read_frames(video):
            if frame.index in BOXES and frame.photo is not None:
                (frames / f"{frame.index}.jpg").write_bytes(jpeg(frame.photo))
        rows = [f"{index}.jpg,vehicle,{box}" for index, boxes in BOXES.items() for box in boxes]
        (frames / "boxes.csv").write_text("\n".join(["file,label,xmin,ymin,xmax,ymax", *rows]))
        draft = shutil.copytree(starters, work / "draft", dirs_exist_ok=True)
        everseg.learn(frames, masks_from_boxes=True, registry=draft)
        draft.rename(registry)
    return registry


def answers(
    video: Path, registry: Path, name: str, stride: int, kept: Path
) -> list[tuple[BulkResult, float]]:
    """Each frame's, as `predict --instances` gives it, and the seconds that it waited for it."""
    release = Registry.open(registry).release().number
    options = InstanceOptions(classes=(name,), doubtful=True)
    job = BulkSettings(str(registry), release, options, Hardware())
    rows = map(json.loads, kept.read_text().splitlines() if kept.exists() else [])
    known = {index: (answer, seconds) for index, answer, seconds in rows}
    tasks = (
        BulkTask(source, known[source.index][0] if source.index in known else None)
        for source in list_videos([str(video)], stride)
    )
    outcomes, segmenter = [], Segmenter(job)
    with kept.open("a", buffering=1) as file:
        last = time.perf_counter()
        for outcome in segmenter.answer(tasks):
            source = outcome.task.source
            if source.index not in known:
                known[source.index] = (outcome.answer, time.perf_counter() - last)
                print(json.dumps([source.index, *known[source.index]]), file=file)
            assert source.frame is not None
            bare = BulkTask(replace(source, frame=replace(source.frame, photo=None)))
            outcomes.append((replace(outcome, task=bare), known[source.index][1]))
            last = time.perf_counter()
    return outcomes


def figures(timed: Sequence[tuple[BulkResult, float]], lines: Sequence[Line]) -> dict[str, Any]:
    """The first call pays for loading SciPy, as a run does."""
    started = time.perf_counter()
    frames = [one.tracked for one in tracked((one for one, _ in timed), lines) if one.tracked]
    tracking, instances = time.perf_counter() - started, sum(seconds for _, seconds in timed)
    tracks = sorted((track for frame in frames for track in frame.ended), key=lambda t: t.track)
    return {
        "frames": len(frames),
        "counted": frames[-1].totals.counted(),
        "crossed": [frames[-1].totals.crossed(number, line) for number, line in enumerate(lines)],
        "tracks": [f"{track.first_seconds} to {track.last_seconds} s" for track in tracks],
        "seconds": {"instances": round(instances, 1), "tracking": round(tracking, 2)},
        "added_percent": round(100 * tracking / instances, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path)
    parser.add_argument("--registry", type=Path, required=True)
    parser.add_argument("--row", action="append", choices=["cars", "bottles"])
    parser.add_argument("--cars-stride", type=int, action="append")
    parser.add_argument("--bottles-stride", type=int, default=24)
    parser.add_argument("--work", type=Path)
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    report: dict[str, Any] = {"machine": machine()}
    with TemporaryDirectory() as temporary:
        work, rows = given.work or Path(temporary), given.row or ["cars", "bottles"]
        work.mkdir(parents=True, exist_ok=True)
        if "cars" in rows:
            video, middle = given.videos / "cars.mp4", [Line(0, 216, 768, 216)]
            registry, report["cars"] = teach(video, given.registry, work), {}
            for stride in given.cars_stride or (3, 1):
                timed = answers(video, registry, "vehicle", stride, work / "cars")
                report["cars"][f"stride {stride}"] = figures(timed, middle)
        if "bottles" in rows:
            video, stride = given.videos / "bottles.mp4", given.bottles_stride
            timed = answers(video, given.registry, "bottle", stride, work / "bottles")
            report["bottles"] = {f"stride {stride}": figures(timed, [])}
    show(report, given.json)


if __name__ == "__main__":
    main()
