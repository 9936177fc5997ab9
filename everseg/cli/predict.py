"""`everseg predict`"""

import json
import sys
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from everseg._locations import locate
from everseg.bulk.formats import Format
from everseg.cli.flags import flag, flags_of
from everseg.cli.options import (
    DeviceOption,
    JsonOption,
    PrecisionOption,
    RegistryOption,
    ReleaseOption,
    RuntimeOption,
    ThreadsOption,
)
from everseg.cli.output import say, warn
from everseg.tracking.lines import Line
from everseg_cascade.networks.hardware import Device, Hardware, Precision, RuntimeKind
from everseg_core.errors import ParameterError
from everseg_core.media.bands import Channel, other_channels_warning
from everseg_core.options import MAX_OBJECTS, Fusion, InstanceOptions, SegmentOptions

if TYPE_CHECKING:
    from everseg.bulk.segmenter import BulkResult, BulkSettings
    from everseg.tracking.tracks import Totals

_LOGGED_PROGRESS_SECONDS = 30
_UNCHECKED = (
    "{!r} went unchecked: it runs only on photos like its examples, so it has no count there. If "
    "it should count there, add such photos to its examples."
)
_GUESSED = (
    "the scale of {!r} was guessed: objects were taken to be larger than in its examples. If "
    "they are the same size, give --scale 1."
)


@flags_of(SegmentOptions, without=("max_heads", "layer"))
def predict(
    paths: Annotated[list[str], Argument(help="Images, videos, folders, or s3://bucket/prefix.")],
    registry: RegistryOption = None,
    out: Annotated[Path | None, Option(help="Write the results to this folder.")] = None,
    formats: Annotated[
        list[Format] | None,
        Option("--format", help="What to write; repeatable. The default is png and overlay."),
    ] = None,
    resume: Annotated[
        bool, Option("--resume/--restart", help="Keep the answers that --out holds already.")
    ] = True,
    instances: Annotated[
        bool, Option("--instances", help="Segment each object separately.")
    ] = False,
    max_objects: Annotated[
        int | None, flag(InstanceOptions, "max_objects", show_default=str(MAX_OBJECTS))
    ] = None,
    doubtful: Annotated[bool, flag(InstanceOptions, "doubtful")] = False,
    track: Annotated[
        bool, Option("--track", help="Follow a video's objects, and count each once.")
    ] = False,
    line: Annotated[
        list[str] | None,
        Option(metavar="X1,Y1,X2,Y2", help="Track, and count what crosses this line; repeatable."),
    ] = None,
    stride: Annotated[int, Option(min=1, help="Answer every Nth frame of a video.")] = 1,
    release: ReleaseOption = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on Ray Data: host:port, auto or local.")
    ] = None,
    device: DeviceOption = Device.AUTO,
    precision: PrecisionOption = Precision.AUTO,
    runtime: RuntimeOption = RuntimeKind.AUTO,
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
    **flags: Any,
) -> None:
    """Segment any number of images, without a server. Exits 1 if some could not be read."""
    from everseg.bulk.on_ray import cluster
    from everseg.bulk.output import pictures_for, write_run
    from everseg.bulk.segmenter import BulkSettings, BulkTask, Segmenter
    from everseg.bulk.sources import list_sources, list_videos
    from everseg.bulk.tracking import tracked
    from everseg_core.media.video import is_video
    from everseg_registry.registry import Registry

    fusion = flags["fusion"]
    formats = _formats(formats, out, fusion)
    lines = tuple(map(Line.checked, line or ())) if track or line else None
    instances = instances or Format.OBJECTS in formats or (lines, max_objects) != (None, None)
    instances, doubtful = instances or doubtful, doubtful or lines is not None
    flags |= {"max_objects": max_objects, "doubtful": doubtful}
    options = (InstanceOptions if instances else SegmentOptions).among(flags)
    if instances and fusion is not Fusion.ARBITER:
        raise ParameterError("--instances takes no --fusion")
    if ray and (lines is not None or any(is_video(Path(path)) for path in paths)):
        raise ParameterError("a video is read in order, on one machine: leave out --ray")
    sources = (list_sources if lines is None else list_videos)(paths, stride)
    location = locate(registry)
    pinned = Registry.open(location).release(release)
    for name in options.classes:
        pinned.find(name)
    if "://" not in location:
        location = str(Path(location).expanduser().absolute())  # for a cluster's workers
    hardware = Hardware(device, precision, runtime, threads)
    pictures = pictures_for(formats, pinned)
    job = BulkSettings(location, pinned.number, options, hardware, pictures, lines)
    with ExitStack() as stack:
        answer = stack.enter_context(cluster(ray, job)) if ray else Segmenter(job).answer
        if out is None:
            outcomes = tracked(answer(map(BulkTask, sources)), lines)
        else:
            run = write_run(sources, answer, job, pinned, out, formats, resume=resume)
            outcomes = stack.enter_context(closing(run))
        counts = _report(outcomes, job, as_json)
    if counts.total() > 1:
        warn(_summary(counts))
    if counts["failed"]:
        raise Exit(2 if counts["failed"] == counts.total() else 1)


def _formats(asked: list[Format] | None, out: Path | None, fusion: Fusion) -> list[Format]:
    if out is None:
        if asked:
            raise ParameterError("--format needs --out DIR")
        return []
    if fusion is not Fusion.NONE:
        return asked or [Format.PNG, Format.OVERLAY]
    if asked and Format.PNG in asked:
        raise ParameterError("with --fusion none masks may overlap, which a label map cannot show")
    return asked or [Format.OVERLAY]


def _report(outcomes: Iterable["BulkResult"], job: "BulkSettings", as_json: bool) -> Counter[str]:
    """Print each result as it arrives, without keeping it, and return the counts."""
    from tqdm import tqdm

    from everseg.bulk import writers

    counts: Counter[str] = Counter()
    doubts: Counter[str] = Counter()
    opening, logged = b"[", time.monotonic()
    with tqdm(unit=" images", leave=False, disable=None) as bar:
        for outcome in outcomes:
            file = outcome.task.source.name
            answer = {} if outcome.error else json.loads(outcome.answer)
            scales = answer.get("scales", {}) if job.options.scale is None else {}
            guessed = {label: scale for label, scale in scales.items() if scale != 1}
            doubts.update(_GUESSED.format(label) for label in guessed)
            doubts.update(_UNCHECKED.format(label) for label in answer.get("unchecked", ()))
            for label, own in answer.get("other_channels", {}).items():
                doubts[other_channels_warning(label, [Channel(**one) for one in own])] += 1
            # Leave out untracked labels: the tracker warns of those once, at the video's end.
            untracked = outcome.tracked.totals.untracked if outcome.tracked else {}
            limited = [label for label in answer.get("truncated", ()) if label not in untracked]
            if outcome.error is not None or limited or sys.stdout.isatty():
                bar.clear()
            if outcome.error is not None:
                warn(f"everseg: {file}: {outcome.error}")
            elif as_json:
                sys.stdout.buffer.write(opening + b"\n" + writers.as_json(outcome).encode())
                opening = b","
            else:
                say(f"{file}: {_found(answer, guessed)}")
            if limited:
                warn(f"Warning: {file}: {_limit_met(limited, answer)}")
            if outcome.tracked is not None and outcome.tracked.is_last:
                totals = _totals(outcome.task.source.file, outcome.tracked.totals, job.lines or ())
                (warn if as_json else say)(totals)
            done = "segmented" if outcome.task.known is None else "done before"
            counts["failed" if outcome.error else done] += 1
            bar.update()
            if bar.disable and time.monotonic() > logged + _LOGGED_PROGRESS_SECONDS:
                warn(f"So far {_summary(counts)}")
                logged = time.monotonic()
    if as_json:
        sys.stdout.buffer.write(b"\n]\n" if opening == b"," else b"[]\n")
    for doubt, count in doubts.items():
        warn(f"Warning: in {count} image{'s' * (count != 1)}, {doubt}")
    return counts


def _found(answer: dict[str, Any], guessed: dict[str, float]) -> str:
    def named(label: str) -> str:
        return f"{label} (at a guessed scale of {guessed[label]:g})" if label in guessed else label

    names = [f"{count} {named(label)}" for label, count in answer.get("counts", {}).items()]
    names += [named(segment["label"]) for segment in answer.get("segments", ())]
    names += [f"{label} (tag only)" for label in answer.get("tags", ())]
    found, unchecked = ", ".join(names) or "nothing", ", ".join(answer.get("unchecked", ()))
    return f"{found}; not checked for {unchecked}" if unchecked else found


def _limit_met(labels: Sequence[str], answer: dict[str, Any]) -> str:
    met = f"truncated: {', '.join(labels)} met a limit"
    if "counts" in answer:
        limits = "--max-objects, or for a patch head the refiner's budget"
        return f"{met} ({limits}), so the count may be low"
    return f"{met}, so some edges are not refined"


def _totals(video: str, totals: "Totals", lines: Sequence[Line]) -> str:
    crossed = (f"  line {n} ({line}): {totals.crossed(n, line)}" for n, line in enumerate(lines))
    untracked = sum(totals.untracked.values())
    lost = f"tracked, and {untracked} untracked sighting{'s' * (untracked != 1)}"
    rest = lost if untracked else "in all"
    return "\n".join([f"{video}: {totals.counted()} {rest}", *crossed])


def _summary(counts: Counter[str]) -> str:
    return f"{counts.total()} images: {', '.join(f'{n} {what}' for what, n in counts.items())}."
