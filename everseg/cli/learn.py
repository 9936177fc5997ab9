"""`everseg learn`"""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import everseg
from everseg.cli.flags import flags_of
from everseg.cli.options import DeviceOption, JsonOption, PrecisionOption, RegistryOption
from everseg.cli.output import print_json, say, warn
from everseg_cascade.classes.card import Quality
from everseg_cascade.networks.hardware import Device, Precision
from everseg_registry.learn_options import LearnOptions
from everseg_registry.learn_report import ClassReport, Growth


@flags_of(LearnOptions)
def learn(
    dataset: Annotated[
        list[Path] | None, Argument(help="Labelled folders, zips or annotation files.")
    ] = None,
    registry: RegistryOption = None,
    negatives: Annotated[
        list[Path] | None,
        Option(help="A folder of photos, or a video, known not to hold the classes. Repeatable."),
    ] = None,
    positives: Annotated[
        list[Path] | None,
        Option(help="A folder of photos, or a video, with the class but no masks. Repeatable."),
    ] = None,
    good: Annotated[
        list[Path] | None,
        Option(
            help="A folder or video of good parts. The class is what is unlike them. Repeatable."
        ),
    ] = None,
    out: Annotated[Path | None, Option(help="Write class files here; publish nothing.")] = None,
    device: DeviceOption = Device.AUTO,
    precision: PrecisionOption = Precision.AUTO,
    as_json: JsonOption = False,
    **flags: Any,
) -> None:
    """Learn classes, each from its own labels only, and publish them in one release.

    It exits 1 and publishes nothing if a class would get worse.
    """
    result = everseg.learn(
        dataset or [],
        registry=registry,
        positives=positives,
        negatives=negatives,
        good=good,
        out=out,
        device=device,
        precision=precision,
        **flags,
    )
    for warning in result.warnings:
        warn(f"Warning: {warning}")
    if as_json:
        print_json(result)
    else:
        for learned in result.classes:
            say("\n  ".join(_describe(learned)))
            if out is not None and learned.file is not None:
                say(f"  Wrote {learned.file}")
        say(
            "Nothing was published."
            if result.release is None
            else f"Release {result.release} is live."
        )
    if result.refused:
        is_kept = not flags["dry_run"] and out is None
        for learned in result.classes:
            if learned.growth and learned.growth.worse:
                warn(_refusal(learned.name, learned.growth, is_kept=is_kept))
        raise Exit(1)


def _describe(learned: ClassReport) -> Iterator[str]:
    yield (
        f"{learned.name}: {learned.images} image{'s' * (learned.images != 1)} with it and "
        f"{learned.negatives} without, in layer {learned.layer}"
    )
    if measured := _figures(learned.quality):
        yield f"On held-out photos: {measured}"
    if (growth := learned.growth) and growth.after and learned.before:
        yield f"On its earlier photos, before: {_figures(learned.before)}"
        yield f"On the same photos, after: {_figures(growth.after)}"
    elif learned.before and (measured := _figures(learned.before)):
        yield f"The version before, on its own photos: {measured}"
    if growth and growth.reason:
        yield growth.reason + (f" Look at: {', '.join(growth.blame)}" if growth.blame else "")
    if learned.min_confidence is not None:
        yield f"Its held-out photos put its min confidence at {learned.min_confidence:g}."
    if learned.added_ms is not None:
        yield (
            f"It adds about {learned.added_ms:.0f} ms on this machine to each photo that it is "
            "routed on."
        )
    yield from learned.advice


def _figures(quality: Quality) -> str:
    def photos(count: int | None) -> str:
        return f" ({count} photo{'s' * (count != 1)})" if count else ""

    margin = "" if quality.iou_margin is None else f" ± {100 * quality.iou_margin:.0f}"
    figures = [
        ("IoU", quality.iou, margin + photos(quality.masks)),
        ("recall", quality.recall, photos(quality.images)),
        ("false alarms", quality.false_alarms, photos(quality.negatives)),
        ("count error", quality.count_error, photos(quality.counted)),
        ("object precision", quality.object_precision, ""),
        ("object recall", quality.object_recall, ""),
    ]
    return ", ".join(
        f"{name} {share:.0%}{more}" for name, share, more in figures if share is not None
    )


def _refusal(name: str, growth: Growth, *, is_kept: bool) -> str:
    drop = f"everseg examples {shlex.quote(name)} --forget --batch {growth.batch}"
    if growth.batch is None:
        return f"{name} would get worse. --force publishes it anyway."
    mend = "Fix their labels and run this again, or give --force to publish it anyway."
    aside = f" They are set aside as batch {growth.batch}, which `{drop}` deletes."
    return f"{name} would get worse with these photos. {mend}{aside * is_kept}"
