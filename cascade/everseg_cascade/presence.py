"""Arbitration: which of a layer's claims stand, and how sure the release is of each."""

from collections.abc import Sequence

import numpy as np

from everseg_cascade.arbiter import Arbiter
from everseg_cascade.arrays import Floats, logit, sigmoid, softmax, top_mean
from everseg_cascade.claims import Claim, Member, Verdict
from everseg_cascade.names import name_key
from everseg_cascade.view import View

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

    def arbitrate(self, claims: Sequence[Claim], view: View) -> list[Verdict]:
        """One verdict a claim, in order. It may withdraw a claim, and never invents one."""
        support = self._arbiter.support(view, [self._rows[claim.member.id] for claim in claims])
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
    background = np.full_like(support[:1], _BACKGROUND_SUPPORT)
    among_rivals = softmax(_SHARPNESS * support.T).T
    among_all = softmax(_SHARPNESS * np.concatenate([support, background]).T).T[:-1]
    columns = [
        np.clip(logit(np.array(scores, np.float32)), -5, 5),
        top_mean(support * belief, 4),
        (region * among_rivals).sum(1),
        (region * among_all).sum(1),
    ]
    return np.stack(columns, 1)
