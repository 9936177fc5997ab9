"""One run of the benchmark, from two splits of a dataset to its figures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from everseg_cascade.engine import Engine
from everseg_core.errors import ParameterError
from everseg_core.names import name_key
from everseg_datasets import Dataset, Sample
from everseg_registry.blobs import digest_of
from everseg_training.benchmarks.checkpoints import Checkpoints
from everseg_training.benchmarks.tagging.course import Course, StepPredictions
from everseg_training.benchmarks.tagging.frozen import frozen_answers
from everseg_training.benchmarks.tagging.protocol import TaggingProtocol
from everseg_training.benchmarks.tagging.results import (
    TaggingBenchmark,
    TaggingVariantFigures,
    step_figures,
)
from everseg_training.benchmarks.tagging.variants import TaggingMethod, TaggingVariant
from everseg_training.evaluation.metrics import mean_of
from everseg_training.learners.kbk.tokens import labels_of
from everseg_training.progress import say


@dataclass(frozen=True)
class TaggingPlan:
    protocol: TaggingProtocol
    variants: Sequence[TaggingVariant]
    patches: int
    classes: Sequence[str] = ()
    """The classes in learning order. Empty means all, in alphabetical order."""
    replay: int = 0
    seed: int = 0
    work: Path | None = None


def run(plan: TaggingPlan, train: Dataset, test: Dataset, engine: Engine) -> TaggingBenchmark:
    order = train.select(plan.classes) if plan.classes else sorted(train.select(), key=name_key)
    course = Course(
        engine=engine,
        train=[replace(sample, read_masks=None) for sample in train.samples],
        test=_scored(test, train, order),
        steps=plan.protocol.steps(train.samples, order, plan.seed),
        patches=plan.patches,
        replay=plan.replay,
        seed=plan.seed,
        checkpoints=Checkpoints.open(plan.work, engine).under("tagging", plan.patches),
    )

    @cache
    def shared() -> Callable[[TaggingVariant], list[StepPredictions]]:
        from everseg_training.benchmarks.tagging.shared import SharedMethods  # imports torch

        return SharedMethods(course).answers

    labels, figures = labels_of(course.test, order), []
    for variant in plan.variants:
        answers = (
            frozen_answers(course) if variant.method is TaggingMethod.DEFAULT else shared()(variant)
        )
        steps = step_figures(answers, course.steps, labels)
        figures.append(
            TaggingVariantFigures(
                method=variant.method,
                label=variant.label,
                avg_map=mean_of([step.map for step in steps]),
                last_map=steps[-1].map,
                steps=steps,
            )
        )
    return TaggingBenchmark(
        **dict(figures[0]),
        protocol=str(plan.protocol),
        setting="B" if plan.protocol.disjoint else "A",
        replay=plan.replay,
        backbone=engine.network.name,
        precision=engine.runtime.precision,
        patches=plan.patches,
        seed=plan.seed,
        compared=figures[1:],
    )


def _scored(test: Dataset, train: Dataset, order: Sequence[str]) -> list[Sample]:
    """The test images that are not training images too, with names spelled as in `order`."""
    seen = {digest_of(sample.image) for sample in train.samples}
    unseen = [sample for sample in test.samples if digest_of(sample.image) not in seen]
    spelling = {name_key(name): name for name in order}

    def respelled(names: frozenset[str]) -> frozenset[str]:
        return frozenset(spelling[key] for key in map(name_key, names) if key in spelling)

    samples = [Sample(s.image, respelled(s.present), None, respelled(s.unknown)) for s in unseen]
    if not any(sample.present for sample in samples):
        raise ParameterError(
            "no labelled image is left to score: the dataset needs a test split "
            "apart from its training split; name them with --split and --val-split"
        )
    if len(unseen) < len(test.samples):
        say(
            f"Warning: {len(test.samples) - len(unseen)} training images were left out of the test."
        )
    return samples
