"""A class's stored confidence, from yes and no answers that it is judged on without having seen."""

from collections.abc import Sequence

import numpy as np

from everseg_cascade.arrays import logit, sigmoid
from everseg_cascade.cascade import Cascade
from everseg_cascade.classes.claims import Member
from everseg_cascade.classes.classfile import write_class
from everseg_cascade.options import TagOptions
from everseg_training.cascades import arbiter_of, member_of
from everseg_training.features import encode_file
from everseg_training.folds import content_key
from everseg_training.networks.opening import Networks
from everseg_training.training_set import Learned, TrainingSet

_MIN_ANSWERS = 6
_PRIOR_SPREAD = 1.0
"""In log odds: how far a class's confidence is expected to be off, before any answer."""


def answered_cut(
    learned: Learned, training_set: TrainingSet, rivals: Sequence[Member], networks: Networks
) -> float | None:
    """Where a yes is as likely as a no, among its `rivals`. None without enough answers."""
    given = training_set.corrections.difference(training_set.masked)
    answers = [path for path in sorted(given, key=content_key) if path in learned.held_out]
    if len(answers) < _MIN_ANSWERS or learned.card.head_kind is None or networks.release is None:
        return None
    engine, weights, noes = (
        networks.engine,
        networks.release.artifacts.confidence,
        set(training_set.negatives),
    )
    card = learned.card.model_copy(update={"head_kind": "ridge", "router_kind": "template"})
    cascades: dict[int, Cascade] = {}
    confidences, truth = [], []
    for path in answers:
        if (tensors := learned.held_out[path].tensors) is None:
            continue
        if id(tensors) not in cascades:
            members = [*rivals, member_of(write_class(card, tensors), 0, engine, card.layer)]
            arbiters = {card.layer: arbiter_of(members, engine)}
            cascades[id(tensors)] = Cascade(engine, 0, members, arbiters, weights)
        cascade, (_, features) = (
            cascades[id(tensors)],
            encode_file(engine, path, training_set.patches),
        )
        [tag] = [
            t
            for t in cascade.tag_features(features, TagOptions(classes=(card.name,))).tags
            if t.label == card.name
        ]
        if tag.score > card.threshold:  # No cut brings back a class that is not routed.
            confidences.append(tag.confidence)
            truth.append(path not in noes)
    return cut_for(confidences, truth) if len(truth) >= _MIN_ANSWERS else None


def cut_for(confidences: Sequence[float], truth: Sequence[bool]) -> float:
    """By the likeliest shift in log odds. Photos picked for their confidence do not bias that."""
    shifts = np.linspace(-3, 3, 121, dtype=np.float32)
    odds = (logit(np.array(confidences, np.float32)) + shifts[:, None]) * np.where(truth, 1, -1)
    loss = np.logaddexp(0, -odds).sum(1) + shifts**2 / (2 * _PRIOR_SPREAD**2)
    return round(float(sigmoid(-shifts[loss.argmin()])), 2)
