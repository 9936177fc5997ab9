"""`everseg benchmark segmentation`"""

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
from everseg_core.options import Detail, SegmentOptions
from everseg_training.benchmarks.segmentation.variants import (
    FUSIONS,
    Ablation,
    SegmentationMethod,
    variants_of,
)

if TYPE_CHECKING:
    from everseg_training.benchmarks.segmentation.results import Benchmark, StepFigures

_COLUMNS = ["old", "new", "all", "forgetting", "router mAP", "precision", "recall", "heads", "kB"]


def segmentation(
    dataset: DatasetArgument,
    protocol: Annotated[str, Option(help="M-N, such as 15-1: M classes first, then N a step.")],
    method: Annotated[
        list[SegmentationMethod] | None,
        Option(help="The method to run; repeat it to compare several.  [default: default]"),
    ] = None,
    fusion: Annotated[
        list[str] | None,
        Option(
            help=f"One of {', '.join(FUSIONS)}; repeatable. "
            "If omitted, the default method uses arbiter and cogcas uses distributed."
        ),
    ] = None,
    ablation: Annotated[
        list[Ablation] | None, Option(help="Also score this ablation of the method; repeatable.")
    ] = None,
    disjoint: Annotated[
        bool,
        Option("--disjoint/--overlap", help="Whether a step drops images with a later class."),
    ] = False,
    classes: Annotated[
        list[str] | None, Option("--class", help="Only these classes, in this order; repeatable.")
    ] = None,
    shuffle: Annotated[
        int | None, Option(min=0, help="Learn the classes in the random order of this seed.")
    ] = None,
    split: Annotated[str | None, Option(help="The split to learn from.")] = None,
    val_split: Annotated[str | None, Option(help="The split to score.")] = None,
    backbone: Annotated[str, Option(help="The backbone, as for `init`.")] = "dinov2-small",
    reference: Annotated[Path | None, Option(help="Reference photos, as for `init`.")] = None,
    seed: Annotated[int, Option(min=0, help="The training seed.")] = 0,
    work: Annotated[
        Path | None, Option(help="Keep finished work here, to resume. The default is in the cache.")
    ] = None,
    curve: Annotated[Path | None, Option(help="Draw mIoU by step, as .png, .svg or .pdf.")] = None,
    detail: Annotated[Detail, Option(help="The resolution to learn and to score at.")] = "standard",
    skip_bad: SkipBadOption = False,
    device: DeviceOption = Device.AUTO,
    precision: PrecisionOption = Precision.AUTO,
    as_json: JsonOption = False,
) -> None:
    """Learn a dataset's classes in steps, and score the masks after each. It resumes if stopped."""
    from everseg_datasets import open_dataset
    from everseg_training.benchmarks.curve import draw_curves, prepare_curve
    from everseg_training.benchmarks.segmentation.protocol import SegmentationProtocol
    from everseg_training.benchmarks.segmentation.run import SegmentationPlan, run
    from everseg_training.features import cached_engine
    from everseg_training.networks.prepare import prepare_backbone

    names, hardware = classes or (), Hardware(device, precision)
    plan = SegmentationPlan(
        protocol=SegmentationProtocol.parse(protocol, disjoint=disjoint),
        variants=variants_of(method or [SegmentationMethod.DEFAULT], fusion or (), ablation or ()),
        classes=names,
        shuffle=shuffle,
        seed=seed,
        options=SegmentOptions.checked(detail=detail),
        work=work,
    )
    if curve is not None:
        check_writable(curve)
        prepare_curve(curve)
    with (
        open_dataset(dataset, split=split, names=names, skip_bad=skip_bad) as train,
        open_dataset(
            dataset, split=val_split, purpose="evaluate", names=names, skip_bad=skip_bad
        ) as validation,
    ):
        for warning in dict.fromkeys([*train.warnings, *validation.warnings]):
            warn(f"Warning: {warning}")
        engine = cached_engine(prepare_backbone(backbone, reference, hardware), hardware)
        result = run(plan, train, validation, engine)
    title = f"{dataset.resolve().name} {result.protocol}, {result.setting}, {result.backbone}"
    if as_json:
        print_json(result)
    else:
        _print(title, result)
    if curve is not None:
        curves = {
            variant.label: {len(step.ious): step.miou for step in variant.steps}
            for variant in (result, *result.compared)
        }
        with writing(curve) as draft:
            draw_curves(draft, curves, title=title, measure="mIoU")


def _print(title: str, result: "Benchmark") -> None:
    say(f"{title}; {result.validation_images} validation images.")
    say("Old, new and all are mIoU in percent; heads are per image, and kB per class.")
    say(f"\nBy step, for {result.label}:")
    rows = [[step.step, len(step.ious), *_cells(step)] for step in result.steps]
    print_table(["step", "classes", *_COLUMNS], rows)
    say("\nAfter the last step:")
    rows = [
        [v.label, *_cells(v.steps[-1]), f"{v.own_masks.changed} of {v.own_masks.compared}"]
        for v in (result, *result.compared)
    ]
    print_table(["method", *_COLUMNS, "own masks changed"], rows)


def _cells(step: "StepFigures") -> list[object]:
    router = [None] * 3 if step.router is None else dict(step.router).values()
    mious = [step.old_miou, step.new_miou, step.miou]
    return [*mious, step.forgetting, *router, step.heads_per_image, step.bytes_per_class // 1000]
