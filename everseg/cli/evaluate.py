"""`everseg evaluate`"""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from everseg._files import check_writable, writing
from everseg._locations import locate
from everseg.cli.flags import flags_of
from everseg.cli.options import (
    ClassesOption,
    DatasetArgument,
    DeviceOption,
    FormatOption,
    JsonOption,
    PrecisionOption,
    RegistryOption,
    ReleaseOption,
    SkipBadOption,
    SplitOption,
)
from everseg.cli.output import print_json, print_table, say, warn
from everseg_cascade.networks.hardware import Device, Hardware, Precision
from everseg_core.errors import ParameterError
from everseg_core.names import name_key
from everseg_core.options import Reading, SegmentOptions, TagOptions
from everseg_registry.registry import Registry

if TYPE_CHECKING:
    from everseg_training.evaluation.comparison import Comparison
    from everseg_training.evaluation.scoring import Evaluation


@flags_of(SegmentOptions, "fusion", "min_confidence", "detail", "scale", "refine")
@flags_of(TagOptions, "tagger")
@flags_of(Reading)
def evaluate(
    dataset: DatasetArgument,
    classes: ClassesOption = None,
    registry: RegistryOption = None,
    split: SplitOption = None,
    release: ReleaseOption = None,
    report: Annotated[Path | None, Option(help="Write one self-contained HTML page.")] = None,
    against: Annotated[
        str | None, Option(help="Show what changed since this release or alias.")
    ] = None,
    max_drop: Annotated[
        float | None,
        Option(
            min=0,
            help="Exit 1 if a class's IoU or AP fell by more than this many points "
            "since --against, or else since the previous release.",
        ),
    ] = None,
    instances: Annotated[
        bool, Option("--instances", help="Also report mask or box AP, and the count error.")
    ] = False,
    matches: Annotated[
        list[str] | None,
        Option(
            "--as", metavar="NAME=CLASS", help="Score the dataset's NAME as this class; repeatable."
        ),
    ] = None,
    format: FormatOption = None,
    skip_bad: SkipBadOption = False,
    device: DeviceOption = Device.AUTO,
    precision: PrecisionOption = Precision.AUTO,
    as_json: JsonOption = False,
    **flags: Any,
) -> None:
    """Score a release on a dataset's validation images, over the classes that both have."""
    from everseg_datasets import open_dataset
    from everseg_datasets.renaming import renamed
    from everseg_registry.follower import Loaded
    from everseg_registry.loader import Loader
    from everseg_training.evaluation.comparison import compare
    from everseg_training.evaluation.scoring import caveats, score_releases
    from everseg_training.features import cached_engine
    from everseg_training.pipeline.channels import warn_of_other_channels

    opened = Registry.open(locate(registry))
    releases = [opened.release(release)]
    if against is not None:
        releases.append(opened.release(against))
    elif max_drop is not None:
        if releases[0].parent is None:
            raise ParameterError("--max-drop needs an earlier release to compare with")
        releases.append(opened.release(releases[0].parent))
    if report is not None:
        check_writable(report)
    reading = Reading.checked(**{name: flags.pop(name) for name in Reading.model_fields})
    options = SegmentOptions.among(flags)
    tagger, names = flags["tagger"], classes or ()
    loader = Loader(opened, partial(cached_engine, hardware=Hardware(device, precision)))
    loaded = [Loaded(one, loader.load(one)) for one in releases]
    with open_dataset(
        dataset,
        split=split,
        format=format,
        purpose="evaluate",
        names=names,
        skip_bad=skip_bad,
        reading=reading,
    ) as found:
        labelled = renamed(found, matches) if matches else found
        for warning in labelled.warnings:
            warn(f"Warning: {warning}")
        # --class may use the dataset's name for a class that --as renames.
        now = {
            name_key(old): new for old, _, new in (pair.partition("=") for pair in matches or ())
        }
        names = [now.get(name_key(name), name) for name in names]
        card, *earlier = score_releases(loaded, labelled, names, options, tagger, instances)
        result, images = card.summary(), [sample.image for sample in labelled.samples]
        cards = {m.name: m.file.card for m in loaded[0].cascade.members if m.name in result.classes}
        doubts = [*caveats(labelled, result), *warn_of_other_channels(cards, images)]
        if instances and result.object_recall is None:
            doubts.append("the labels tell no objects apart, so there are no figures for objects")
        for caveat in doubts:
            warn(f"Warning: {caveat}")
        change = compare(earlier[0].summary(), result) if earlier else None
        if report is not None:
            from everseg_training.evaluation.report import write_report

            title = f"{dataset.resolve().name} {labelled.split or ''}"
            with writing(report) as draft:
                write_report(draft, title, card, change, [*labelled.warnings, *doubts])
    if as_json:
        print_json(result.model_dump() | ({} if change is None else {"against": change}))
    else:
        _print(result, change)
    if change is not None and max_drop is not None and (fallen := change.fallen(max_drop)):
        warn(f"Fell by more than {max_drop:g} points: {', '.join(fallen)}")
        raise Exit(1)


def _print(result: "Evaluation", change: "Comparison | None") -> None:
    columns = {"images": "images", "iou": "IoU", "boundary_iou": "boundary IoU"}
    if result.mask_ap is not None:
        columns |= {"mask_ap": "mask AP", "mask_ap50": "mask AP50"}
    if result.box_ap50 is not None:
        columns |= {"box_ap50": "box AP50"}
    if result.count_error is not None:
        columns |= {"count_error": "count error", "object_precision": "object precision"}
        columns |= {"object_recall": "object recall"}
    columns |= {"ap": "AP", "recall": "recall", "false_alarms": "false alarms"}

    def row(name: str, figures: Mapping[str, object], last: str | None = "") -> list[object]:
        return [name, *(figures.get(field, "") for field in columns), last]

    rows = [
        row(n, dict(s), _confidence_text(s.suggested_min_confidence))
        for n, s in result.classes.items()
    ]
    rows.append(row("mean", dict(result, iou=result.miou_without_background, ap=result.map)))
    lead = ""
    if result.miou_without_background is not None:
        lead = f" mIoU {result.miou_without_background:.1f}, without the background."
        rows.append(row("(background)", {"iou": result.background_iou}))
        rows.append(row("mean with background", {"iou": result.miou}))
    say(f"Release {result.release}, in percent:{lead}")
    print_table(["class", *columns.values(), "suggested min confidence"], rows)
    if change is not None:
        say(f"\nChange since release {change.release}, in points:")
        changes = [(name, c.status, c.iou, c.ap) for name, c in change.classes.items()]
        mean = ("mean", "", change.miou_without_background, change.map)
        print_table(["class", "", "IoU", "AP"], [*changes, mean])


def _confidence_text(confidence: float | None) -> str | None:
    return None if confidence is None else f"{confidence:.2f}"
