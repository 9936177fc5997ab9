"""`everseg learn`"""

from pathlib import Path
from typing import Annotated

from typer import Option

import everseg
from everseg.cli.options import (
    ClassesOption,
    DatasetArgument,
    Detail,
    DetailOption,
    DeviceOption,
    IfReleaseOption,
    JsonOption,
    LayerOption,
    NoteOption,
    PrecisionOption,
    RegistryOption,
    ReplaceOption,
    SkipBadOption,
    SplitOption,
)
from everseg.cli.output import print_json, say, warn
from everseg_cascade.networks.hardware import Device, Precision
from everseg_registry.learn_options import KbkPart
from everseg_registry.learn_report import LearnedClass


def learn(
    dataset: DatasetArgument,
    classes: ClassesOption = None,
    registry: RegistryOption = None,
    split: SplitOption = None,
    max_images: Annotated[
        int | None, Option(min=1, help="At most this many positives, and as many negatives.")
    ] = None,
    seed: Annotated[int, Option(help="The same seed and labels give the same class file.")] = 0,
    layer: LayerOption = None,
    negatives: Annotated[
        Path | None, Option(help="A folder of photos known not to hold the classes.")
    ] = None,
    replace: ReplaceOption = False,
    out: Annotated[Path | None, Option(help="Write class files here; publish nothing.")] = None,
    method: Annotated[str, Option(help="default, or a paper's: cogcas or kbk.")] = "default",
    without: Annotated[
        list[KbkPart] | None, Option(help="With kbk: switch off this part; repeatable.")
    ] = None,
    replay: Annotated[
        int, Option(min=0, help="With kbk: keep this many images a class, as features.")
    ] = 0,
    detail: DetailOption = Detail.STANDARD,
    skip_bad: SkipBadOption = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Learn and report; keep nothing.")] = False,
    note: NoteOption = "",
    if_release: IfReleaseOption = None,
    device: DeviceOption = Device.AUTO,
    precision: PrecisionOption = Precision.AUTO,
    as_json: JsonOption = False,
) -> None:
    """Learn classes, each from its own labels only, and publish them in one release."""
    given = {name: value for name, value in locals().items() if name != "as_json"}
    result = everseg.learn(**given)
    for warning in result.warnings:
        warn(f"Warning: {warning}")
    if as_json:
        print_json(result)
        return
    for learned in result.classes:
        say(_describe(learned))
        if out is not None and learned.file is not None:
            say(f"  Wrote {learned.file}")
    say(
        "Nothing was published." if result.release is None else f"Release {result.release} is live."
    )


def _describe(learned: LearnedClass) -> str:
    quality = learned.quality
    figures = {"IoU": quality.iou, "recall": quality.recall, "false alarms": quality.false_alarms}
    measured = ", ".join(
        f"{name} {share:.0%}" for name, share in figures.items() if share is not None
    )
    lines = [
        f"{learned.name}: {learned.images} images with it and {learned.negatives} without, "
        f"in layer {learned.layer}",
        *([f"Cross-validated: {measured}"] if measured else []),
        *learned.advice,
    ]
    return "\n  ".join(lines)
