"""One run of the benchmark, from two splits of a dataset to its figures."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from everseg_cascade.engine import Engine
from everseg_core.errors import ParameterError
from everseg_core.options import SegmentOptions
from everseg_datasets import Dataset, Sample
from everseg_registry.blobs import digest_of
from everseg_training.benchmarks.checkpoints import Checkpoints, code_digest
from everseg_training.benchmarks.segmentation.cascades import cascade_models
from everseg_training.benchmarks.segmentation.cases import StepModel, cases_of
from everseg_training.benchmarks.segmentation.protocol import SegmentationProtocol
from everseg_training.benchmarks.segmentation.results import (
    Benchmark,
    VariantFigures,
    check_own_masks,
    step_figures,
)
from everseg_training.benchmarks.segmentation.shared_head import finetuned_models, joint_models
from everseg_training.benchmarks.segmentation.tally import tally
from everseg_training.benchmarks.segmentation.training import Training
from everseg_training.benchmarks.segmentation.variants import SegmentationMethod, Variant
from everseg_training.progress import say
from everseg_training.training_set import Recipe

_LEARNING_CODE = (
    "everseg_core",
    "everseg_cascade",
    "everseg_training.features",
    "everseg_training.learners",
    "everseg_training.training_set",
)
_SCORING_CODE = ("everseg_training.benchmarks.segmentation", "everseg_training.evaluation.metrics")


@dataclass(frozen=True)
class SegmentationPlan:
    protocol: SegmentationProtocol
    variants: Sequence[Variant]
    classes: Sequence[str] = ()
    """The classes in learning order. Empty means all that have masks, in label order."""
    shuffle: int | None = None
    """A seed for shuffling the order of the classes."""
    seed: int = 0
    options: SegmentOptions = field(default_factory=SegmentOptions)
    work: Path | None = None


def run(plan: SegmentationPlan, train: Dataset, validation: Dataset, engine: Engine) -> Benchmark:
    steps = plan.protocol.steps(train, _order(plan, train))
    samples = _unseen(validation, train)
    recipe = Recipe(seed=plan.seed, patches=plan.options.patches)
    checkpoints = Checkpoints.open(plan.work, engine).under(recipe, code_digest(*_LEARNING_CODE))
    training = Training(engine, train, steps, recipe, plan.options, checkpoints)
    variants = [_models(variant, training) for variant in plan.variants]

    encode_cases = partial(cases_of, engine=engine, patches=recipe.patches)
    scoring = checkpoints.under([step.new for step in steps], code_digest(*_SCORING_CODE))
    tallies = tally(variants, steps, samples, encode_cases, scoring)
    figures = []
    for variant, models, counted in zip(plan.variants, variants, tallies, strict=True):
        by_step = step_figures(counted, models, steps, samples)
        own = check_own_masks(models, steps, samples, encode_cases)
        figures.append(
            VariantFigures(**dict(variant), miou=by_step[-1].miou, own_masks=own, steps=by_step)
        )
    return Benchmark(
        **dict(figures[0]),
        protocol=str(plan.protocol),
        setting="disjoint" if plan.protocol.disjoint else "overlap",
        backbone=engine.network.name,
        precision=engine.runtime.precision,
        seed=plan.seed,
        validation_images=len(samples),
        compared=figures[1:],
    )


def _models(variant: Variant, training: Training) -> Sequence[StepModel]:
    match variant.method:
        case SegmentationMethod.JOINT:
            return joint_models(training)
        case SegmentationMethod.FINETUNE:
            return finetuned_models(training)
        case _:
            return cascade_models(variant, training)


def _order(plan: SegmentationPlan, train: Dataset) -> list[str]:
    chosen = train.select(plan.classes)
    order = [name for name in chosen if name not in train.tag_only]
    if not order or (plan.classes and len(order) < len(chosen)):
        lacking = next(name for name in chosen if name in train.tag_only)
        raise ParameterError(f"this benchmark needs masks, and {lacking!r} has none")
    if plan.shuffle is not None:
        np.random.default_rng(plan.shuffle).shuffle(order)
    return order


def _unseen(validation: Dataset, train: Dataset) -> list[Sample]:
    """The validation images with masks, except any that are training images too."""
    seen = {digest_of(sample.image) for sample in train.samples}
    masked = [sample for sample in validation.samples if sample.read_masks is not None]
    samples = [sample for sample in masked if digest_of(sample.image) not in seen]
    if not samples:
        raise ParameterError(
            "no labelled image is left to score: the dataset needs a validation split "
            "apart from its training split; name them with --split and --val-split"
        )
    if len(samples) < len(masked):
        say(f"Warning: {len(masked) - len(samples)} training images were left out of validation.")
    return samples
