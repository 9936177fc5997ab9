"""A class's stored confidence, from yes and no answers that it is judged on without having seen."""

from collections.abc import Sequence

import numpy as np

from everseg_cascade.classes.loaded import LoadedClass
from everseg_cascade.ops import logit, sigmoid
from everseg_core.media.photo import Photo
from everseg_core.options import TagOptions
from everseg_training.cache import derived_from
from everseg_training.evaluation.held_out import asked_detail, served
from everseg_training.folds import content_key
from everseg_training.networks.opening import Networks
from everseg_training.training_set import FitResult, TrainingSet

_MIN_ANSWERS = 6
_PRIOR_SPREAD = 1.0
"""In log odds: how far a class's confidence is expected to be off, before any answer."""


def answered_min_confidence(
    learned: FitResult, examples: TrainingSet, rivals: Sequence[LoadedClass], networks: Networks
) -> float | None:
    """Where a yes is as likely as a no, among its `rivals`. None without enough answers."""
    card, noes = learned.card, set(examples.negatives)
    given = sorted(examples.corrections.difference(examples.masked), key=content_key)
    answers = [(path, fold) for path in given if (fold := learned.without(path))]
    if len(answers) < _MIN_ANSWERS or card.head_kind is None:
        return None
    cascade_of = served(learned, examples, networks.engine, rivals, networks.confidence)
    options = TagOptions.checked(classes=card.name, detail=asked_detail(examples))
    confidences, truth = [], []
    for path, fold in answers:
        with derived_from(path):
            tags = cascade_of(fold).tags(Photo.from_path(path), options).tags
        [tag] = [tag for tag in tags if tag.label == card.name]
        if tag.score > card.threshold:  # No setting brings back a class that is not routed.
            confidences.append(tag.confidence)
            truth.append(path not in noes)
    return min_confidence_for(confidences, truth) if len(truth) >= _MIN_ANSWERS else None


def min_confidence_for(confidences: Sequence[float], truth: Sequence[bool]) -> float:
    """By the likeliest shift in log odds. Photos picked for their confidence do not bias that."""
    shifts = np.linspace(-3, 3, 121, dtype=np.float32)
    odds = (logit(np.array(confidences, np.float32)) + shifts[:, None]) * np.where(truth, 1, -1)
    loss = np.logaddexp(0, -odds).sum(1) + shifts**2 / (2 * _PRIOR_SPREAD**2)
    return round(float(sigmoid(-shifts[loss.argmin()])), 2)
