"""Fitting: from examples and a recipe to a class file. It touches no registry."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from everseg_cascade.classes.classfile import write_class
from everseg_cascade.engine import Engine
from everseg_core.names import DEFAULT_LAYER
from everseg_training.evaluation.held_out import score, score_objects, serving_graph
from everseg_training.evaluation.scores import Scores
from everseg_training.feedback.min_confidence import own_min_confidence
from everseg_training.learners import learner_for
from everseg_training.learners.refining import for_refiner
from everseg_training.networks.opening import Networks
from everseg_training.pipeline.channels import commonest_channels
from everseg_training.pipeline.keep import Kept
from everseg_training.progress import track
from everseg_training.training_set import ASKED, FitResult, Recipe, TrainingSet


@dataclass(frozen=True, eq=False)
class Candidate:
    learned: FitResult
    scores: Scores
    """The scores on the class's own examples, each held out."""

    @cached_property
    def file(self) -> bytes:
        return write_class(self.learned.card, {**self.learned.tensors, **self.scores.tensors()})


def fit(
    examples: TrainingSet, recipe: Recipe, networks: Networks, layer: str = DEFAULT_LAYER
) -> Candidate:
    engine, confidence, is_default = (
        networks.engine,
        networks.confidence,
        recipe.method == "default",
    )
    if not recipe.quick:
        examples = replace(examples, refining=networks.refining)
    learned = learn_by(recipe, examples, engine).with_card(layer=layer)
    if is_default and not recipe.quick:
        learned = for_refiner(learned, examples, networks)
    if threshold := own_min_confidence(
        learned, examples, networks.rivals_of(learned.card), networks
    ):
        learned = replace(learned.with_settings(min_confidence=threshold), scores={})
    scores = score(learned, examples, engine, confidence=confidence)
    objects = score_objects(learned, examples, engine, confidence)
    quality = scores.quality().model_copy(update=objects._asdict())
    learned = learned.with_settings(scored_on=serving_graph(examples.patches, engine))
    is_anomaly = learned.card.head_kind == "anomaly"
    positives = [*examples.masked, *examples.unmasked]
    channels = commonest_channels(examples.negatives if is_anomaly else positives)
    return Candidate(learned.with_card(quality=quality, channels=channels), scores)


def learn_by(recipe: Recipe, examples: TrainingSet, engine: Engine) -> FitResult:
    learned = learner_for(recipe.method, examples)(examples, engine)
    return learned.with_settings(**recipe.model_dump(include={*ASKED}))


def fit_each(
    kept: Sequence[Kept], networks: Networks, progress: Callable[[float], None]
) -> list[Candidate]:
    """Fit each class. A version learned from kept examples records which ones in its card."""
    for one in kept:  # Refuse an unsuitable method before any class is trained.
        learner_for(one.plan.recipe.method, one.examples)
    candidates: list[Candidate] = []
    for one in track(kept, "Classes"):
        examples = replace(
            one.examples, progress=lambda share: progress((len(candidates) + share) / len(kept))
        )
        candidate = fit(examples, one.plan.recipe, networks, one.plan.placement.layer)
        if one.selection is not None:
            learned = candidate.learned.with_settings(
                examples=one.selection.model_dump(mode="json")
            )
            candidate = replace(candidate, learned=learned)
        examples.progress(1)
        candidates.append(candidate)
    return candidates
