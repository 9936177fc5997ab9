"""`everseg benchmark tagging`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from everseg._files import check_writable, writing
from everseg.cli.options import (
    DatasetArgument,
    DeviceOption,
    JsonOption,
    PrecisionOption,
    SkipBadOption,
)
from everseg.cli.output import print_json, print_table, say, warn
from everseg_cascade.networks.hardware import Device, Hardware, Precision
from everseg_registry.learn_options import KbkPart
from everseg_training.benchmarks.tagging.variants import TaggingMethod, variants_of

if TYPE_CHECKING:
    from everseg_training.benchmarks.tagging.results import TaggingBenchmark, TaggingStepFigures

_COLUMNS = ["mAP", "CF1", "OF1", "forgetting", "calibration error"]


def tagging(
    dataset: DatasetArgument,
    protocol: Annotated[
        str, Option(help="Bi-Cj, such as B10-C2: i classes first (B0: j), then j a step.")
    ],
    method: Annotated[
        list[TaggingMethod] | None,
        Option(help="The method to run; repeat it to compare several.  [default: default]"),
    ] = None,
    without: Annotated[
        list[KbkPart] | None, Option(help="Switch off this part of KBK; repeatable.")
    ] = None,
    ablation: Annotated[
        bool,
        Option(
            "--ablation", help="Also score KBK with its parts removed in turn, as its paper does."
        ),
    ] = False,
    disjoint: Annotated[
        bool,
        Option(
            "--disjoint/--overlap",
            help="Protocol B, where each image is in one step only, or protocol A.",
        ),
    ] = False,
    replay: Annotated[
        int, Option(min=0, help="The number of images of each class to replay in later steps.")
    ] = 0,
    classes: Annotated[
        list[str] | None, Option("--class", help="Only these classes, in this order; repeatable.")
    ] = None,
    split: Annotated[str | None, Option(help="The split to learn from.")] = None,
    val_split: Annotated[str | None, Option(help="The split to score.")] = None,
    backbone: Annotated[str, Option(help="The backbone, as for `init`.")] = "dinov2-small",
    reference: Annotated[Path | None, Option(help="Reference photos, as for `init`.")] = None,
    patches: Annotated[
        int,
        Option(
            min=16, max=3072, help="Patches an image. 336 is 294x224 pixels, and serving uses 768."
        ),
    ] = 336,
    seed: Annotated[
        int, Option(min=0, help="The seed for training, replay and protocol B's split.")
    ] = 0,
    work: Annotated[
        Path | None, Option(help="Keep finished work here, to resume. The default is in the cache.")
    ] = None,
    curve: Annotated[Path | None, Option(help="Draw mAP by step, as .png, .svg or .pdf.")] = None,
    skip_bad: SkipBadOption = False,
    device: DeviceOption = Device.AUTO,
    precision: PrecisionOption = Precision.AUTO,
    as_json: JsonOption = False,
) -> None:
    """Learn a dataset's classes in steps, and score the tags after each. It resumes if stopped."""
    from everseg_datasets import open_dataset
    from everseg_training.benchmarks.curve import draw_curves, prepare_curve
    from everseg_training.benchmarks.tagging.protocol import TaggingProtocol
    from everseg_training.benchmarks.tagging.run import TaggingPlan, run
    from everseg_training.features import cached_engine
    from everseg_training.networks.prepare import prepare_backbone

    names, hardware = classes or (), Hardware(device, precision)
    plan = TaggingPlan(
        protocol=TaggingProtocol.parse(protocol, disjoint=disjoint),
        variants=variants_of(method or [TaggingMethod.DEFAULT], without or (), ablation=ablation),
        patches=patches,
        classes=names,
        replay=replay,
        seed=seed,
        work=work,
    )
    if curve is not None:
        check_writable(curve)
        prepare_curve(curve)
    with (
        open_dataset(dataset, split=split, names=names, skip_bad=skip_bad) as train,
        open_dataset(
            dataset, split=val_split, purpose="evaluate", names=names, skip_bad=skip_bad
        ) as test,
    ):
        for warning in dict.fromkeys([*train.warnings, *test.warnings]):
            warn(f"Warning: {warning}")
        engine = cached_engine(prepare_backbone(backbone, reference, hardware), hardware)
        result = run(plan, train, test, engine)
    title = (
        f"{dataset.resolve().name} {result.protocol}, protocol {result.setting}, "
        f"{f'replay of {replay}' if replay else 'no replay'}, {result.backbone}"
    )
    if as_json:
        print_json(result)
    else:
        _print(title, result)
    if curve is not None:
        curves = {
            variant.label: {len(step.aps): step.map for step in variant.steps}
            for variant in (result, *result.compared)
        }
        with writing(curve) as draft:
            draw_curves(draft, curves, title=title, measure="mAP")


def _print(title: str, result: "TaggingBenchmark") -> None:
    say(f"{title}; {result.steps[-1].test_images} test images.")
    say(f"\nBy step, for {result.label}:")
    rows = [[step.step, len(step.aps), *_cells(step)] for step in result.steps]
    print_table(["step", "classes", *_COLUMNS], rows)
    say("\nOver all steps, and after the last:")
    rows = [[v.label, v.avg_map, *_cells(v.steps[-1])] for v in (result, *result.compared)]
    print_table(["method", "average mAP", *_COLUMNS], rows)


def _cells(step: "TaggingStepFigures") -> list[object]:
    error = None if step.calibration_error is None else f"{step.calibration_error:.3f}"
    return [step.map, step.cf1, step.of1, step.forgetting, error]
