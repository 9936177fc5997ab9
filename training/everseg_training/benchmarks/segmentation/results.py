"""From counts to the figures that papers report. All are in percent, unless named otherwise."""

from collections.abc import Callable, Sequence

import numpy as np

from everseg_core.base_model import ImmutableModel
from everseg_datasets import Sample
from everseg_training.benchmarks.segmentation.cases import Case, StepModel
from everseg_training.benchmarks.segmentation.protocol import SegmentationStep
from everseg_training.benchmarks.segmentation.tally import Tally
from everseg_training.benchmarks.segmentation.variants import Variant
from everseg_training.evaluation.metrics import average_precision, mean_of, percent

_IMAGES_A_CHECK = 2


class RouterFigures(ImmutableModel):
    map: float | None
    precision: float | None
    """Precision and recall are over all pairs of an image and a class."""
    recall: float | None


class StepFigures(ImmutableModel):
    step: int
    learned: list[str]
    training_images: int
    miou: float | None
    """The mean IoU over the background and every class so far."""
    old_miou: float | None
    """The mean IoU over the background and the first step's classes."""
    new_miou: float | None
    """The mean IoU over the classes of all later steps."""
    forgetting: float | None
    """The mean fall in points of the earlier classes' IoU, since the step that brought each."""
    router: RouterFigures | None
    heads_per_image: float | None
    bytes_per_class: int
    background_iou: float | None
    ious: dict[str, float | None]


class OwnMasks(ImmutableModel):
    """How many unfused masks or scores changed between their class's step and the last step."""

    compared: int
    changed: int


class VariantFigures(Variant):
    miou: float | None
    """The mean IoU after the last step."""
    own_masks: OwnMasks
    steps: list[StepFigures]


class Benchmark(VariantFigures):
    """The first variant's figures, with the others in `compared`."""

    protocol: str
    setting: str
    backbone: str
    precision: str
    seed: int
    validation_images: int
    compared: list[VariantFigures]


def step_figures(
    tally: Tally,
    models: Sequence[StepModel],
    steps: Sequence[SegmentationStep],
    samples: Sequence[Sample],
) -> list[StepFigures]:
    figures = []
    at_first: list[float | None] = []
    for index, (step, model) in enumerate(zip(steps, models, strict=True)):
        both, true, answered = tally.pixels[index, :, : 1 + len(step.known)].tolist()
        background, *ious = map(_ratio, both, np.add(true, answered) - both)
        falls = [
            a - b for a, b in zip(at_first, ious, strict=False) if a is not None and b is not None
        ]
        at_first += ious[len(at_first) :]
        old = len(steps[0].known)
        has_router = bool(tally.scores.any())
        figures.append(
            StepFigures(
                step=index + 1,
                learned=list(step.new),
                training_images=len(step.images.samples),
                miou=mean_of([background, *ious]),
                old_miou=mean_of([background, *ious[:old]]),
                new_miou=mean_of(ious[old:]),
                forgetting=mean_of(falls),
                router=_router(tally, index, step.known, samples) if has_router else None,
                heads_per_image=tally.routed[:, index].sum(1).mean() if has_router else None,
                bytes_per_class=model.nbytes // len(step.known),
                background_iou=background,
                ious=dict(zip(step.known, ious, strict=True)),
            )
        )
    return figures


def check_own_masks(
    models: Sequence[StepModel],
    steps: Sequence[SegmentationStep],
    samples: Sequence[Sample],
    encode_cases: Callable[[Sequence[Sample]], list[Case]],
) -> OwnMasks:
    """Check that no class's own masks changed, which the cached scoring assumes."""
    same = []
    for step, model in zip(steps[:-1], models, strict=False):
        for name in step.new:
            for case in encode_cases([s for s in samples if name in s.present][:_IMAGES_A_CHECK]):
                before, after = model.own_mask(name, case), models[-1].own_mask(name, case)
                if before or after:
                    same.append(before == after)
    return OwnMasks(compared=len(same), changed=same.count(False))


def _router(
    tally: Tally, step: int, known: Sequence[str], samples: Sequence[Sample]
) -> RouterFigures:
    truth = np.array([[name in sample.present for name in known] for sample in samples])
    labelled = np.array([[name not in sample.unknown for name in known] for sample in samples])
    scores = tally.scores[:, step, : len(known)]
    routed = tally.routed[:, step, : len(known)] & labelled
    columns = zip(truth.T, scores.T, labelled.T, strict=True)
    return RouterFigures(
        map=percent(mean_of([average_precision(t[keep], s[keep]) for t, s, keep in columns])),
        precision=_ratio((routed & truth).sum(), routed.sum()),
        recall=_ratio((routed & truth).sum(), truth.sum()),
    )


def _ratio(part: int, whole: int) -> float | None:
    return 100 * float(part / whole) if whole else None
