"""Arbitration: which of a layer's claims stand, and how sure the release is of each."""

from collections.abc import Mapping, Sequence

import numpy as np

from everseg_cascade.arrays import Floats, logit, sigmoid, softmax, top_mean
from everseg_cascade.classes.arbiter import Arbiter
from everseg_cascade.classes.claims import Claim, Member, Verdict
from everseg_cascade.classes.names import name_key
from everseg_cascade.networks.features import Features

_SHARPNESS = 8
"""Turns a difference in support into log odds."""
_BACKGROUND_SUPPORT = 0.4

# A logistic regression on the columns of `signs`, the same for every class. It was fitted on
# held-out training photos of several datasets, for classes both alone and among rivals.
_SIGN_WEIGHTS = np.array([0.63, 1.64, 0.35, 1.9], np.float32)
_SIGN_BIAS = -3.5


class Layer:
    """The classes that compete for the same pixels, and their arbiter."""

    def __init__(self, members: Sequence[Member], arbiter: Arbiter) -> None:
        ordered = sorted(members, key=lambda member: name_key(member.name))
        self._rows = {member.id: row for row, member in enumerate(ordered)}
        self._arbiter = arbiter

    def hopeless(self, routed: Mapping[Member, float], features: Features) -> list[Member]:
        """Those of the layer's routed classes that would be absent whatever their heads said."""
        rivals = [member for member in routed if member.id in self._rows]
        if not rivals:
            return []
        support = self._arbiter.support(features, [self._rows[member.id] for member in rivals])
        best = best_signs([routed[member] for member in rivals], support)
        odds = best @ _SIGN_WEIGHTS + np.float32(_SIGN_BIAS)
        return [member for member, at_best in zip(rivals, odds, strict=True) if at_best < -1e-3]

    def arbitrate(self, claims: Sequence[Claim], features: Features) -> list[Verdict]:
        """One verdict a claim, in order. It may withdraw a claim, and never invents one."""
        support = self._arbiter.support(features, [self._rows[claim.member.id] for claim in claims])
        own = np.stack([claim.logits for claim in claims])
        confidences = confidence([claim.score for claim in claims], own, support)
        return [
            Verdict(claim, float(sure), bool(sure > 0.5), logits, rank)
            for claim, sure, logits, rank in zip(claims, confidences, own, support, strict=True)
        ]


def confidence(scores: Sequence[float], logits: Floats, support: Floats) -> Floats:
    """(claims,): the probability that each is in the image. The arrays are (claims, patches)."""
    sure = sigmoid(signs(scores, logits, support) @ _SIGN_WEIGHTS + np.float32(_SIGN_BIAS))
    # A class that claims no patch is not present, whatever else speaks for it.
    return np.asarray(np.where(logits.max(1) > 0, sure, sure / 2), np.float32)


def signs(scores: Sequence[float], logits: Floats, support: Floats) -> Floats:
    """(claims, signs): what the router, the head and the arbiter each make of a claim."""
    belief = sigmoid(logits)
    region = belief**2 + np.float32(1e-9)
    region /= region.sum(1, keepdims=True)
    among_rivals, among_all = _shares(support)
    columns = [
        _log_odds(scores),
        top_mean(support * belief, 4),
        (region * among_rivals).sum(1),
        (region * among_all).sum(1),
    ]
    return np.stack(columns, 1)


def best_signs(scores: Sequence[float], support: Floats) -> Floats:
    """What no head's logits can lift `signs` above. Every sign's weight is positive."""
    peaks = [shares.max(1) for shares in _shares(support)]
    return np.stack([_log_odds(scores), top_mean(np.maximum(support, 0), 4), *peaks], 1)


def _log_odds(scores: Sequence[float]) -> Floats:
    return np.clip(logit(np.array(scores, np.float32)), -5, 5)


def _shares(support: Floats) -> tuple[Floats, Floats]:
    """Each claim's share of each patch: among its rivals, and with the background too."""
    background = np.full_like(support[:1], _BACKGROUND_SUPPORT)
    among_all = softmax(_SHARPNESS * np.concatenate([support, background]).T).T[:-1]
    return softmax(_SHARPNESS * support.T).T, among_all
