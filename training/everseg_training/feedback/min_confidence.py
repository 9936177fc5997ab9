"""Fitting a class's own `min_confidence`, on held-out photos."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from everseg_cascade.classes.loaded import DEFAULT_MIN_CONFIDENCE, LoadedClass
from everseg_cascade.ops import logit, sigmoid
from everseg_core.answers import Tag
from everseg_core.media.photo import Photo
from everseg_core.options import TagOptions
from everseg_training.cache import derived_from
from everseg_training.evaluation.held_out import asked_detail, served
from everseg_training.folds import content_key
from everseg_training.networks.opening import Networks
from everseg_training.progress import track_map
from everseg_training.training_set import FitResult, Fold, TrainingSet

_MIN_PHOTOS = 6
_MAX_PHOTOS = 120
"""The most labelled photos used, besides the user's yes and no answers."""
_PRIOR_SPREAD = 1.0
"""The prior's standard deviation for the error in a class's confidence, in log odds."""
_MIN_SHIFT = 0.1
"""Without answers, the default threshold is kept unless the fit differs by more than this."""


def own_min_confidence(
    learned: FitResult, examples: TrainingSet, rivals: Sequence[LoadedClass], networks: Networks
) -> float | None:
    """The confidence at which presence is as likely as not, among `rivals`. None keeps the default.

    A pixel head's confidence is already calibrated on its held-out photos, so only answers count
    for it. An anomaly head uses answers in its own calibration instead. An adapter holds out too
    few photos and changes confidence little, so the class without it is asked.
    """
    if learned.base is not None:
        learned = learned.base.with_card(layer=learned.card.layer)
    card, masked, noes = learned.card, examples.masked, set(examples.negatives)
    answers = examples.corrections.difference(masked)
    labelled = [] if card.head_kind == "pixel" else learned.held_out
    photos = answers.union(sorted(labelled, key=content_key)[:_MAX_PHOTOS])
    unseen = [(p, fold) for p in sorted(photos, key=content_key) if (fold := learned.without(p))]
    if len(unseen) < _MIN_PHOTOS or card.head_kind in {None, "anomaly"}:
        return None
    cascade_of = served(learned, examples, networks.engine, rivals, networks.confidence)
    options = TagOptions.checked(classes=card.name, detail=asked_detail(examples))

    def ask(pair: tuple[Path, Fold]) -> Tag:
        with derived_from(pair[0]):
            tags = cascade_of(pair[1]).tags(Photo.from_path(pair[0]), options).tags
        return next(tag for tag in tags if tag.label == card.name)

    tags = track_map(ask, unseen, f"{card.name}: its threshold")
    # Skip photos where the class is not routed: no `min_confidence` can change those.
    routed = {p: t for (p, _), t in zip(unseen, tags, strict=True) if t.score > card.threshold}
    if len(routed) < _MIN_PHOTOS:
        return None
    truth = [path not in noes for path in routed]
    threshold = min_confidence_for([tag.confidence for tag in routed.values()], truth)
    is_answered = len(answers & routed.keys()) >= _MIN_PHOTOS
    return (
        threshold if is_answered or abs(threshold - DEFAULT_MIN_CONFIDENCE) > _MIN_SHIFT else None
    )


def min_confidence_for(confidences: Sequence[float], truth: Sequence[bool]) -> float:
    """The threshold given by the most likely shift of the confidences, in log odds.

    Choosing the photos by their confidence, as active learning does, does not bias it.
    """
    shifts = np.linspace(-5, 5, 201, dtype=np.float32)
    odds = (logit(np.array(confidences, np.float32)) + shifts[:, None]) * np.where(truth, 1, -1)
    loss = np.logaddexp(0, -odds).sum(1) + shifts**2 / (2 * _PRIOR_SPREAD**2)
    return round(float(sigmoid(-shifts[loss.argmin()])), 3)
