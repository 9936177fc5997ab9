"""Arbitration: which of a layer's claims stand, and how sure the release is of each."""

from collections.abc import Sequence

import numpy as np
from pydantic import NonNegativeFloat

from everseg_cascade.arrays import Floats, logit, sigmoid, softmax, top_mean
from everseg_cascade.base_model import ImmutableModel
from everseg_cascade.classes.arbiter import Arbiter
from everseg_cascade.classes.claims import Claim, Member, Scores, Verdict
from everseg_cascade.networks.features import Features

_ROUNDING = 1e-3
"""In log odds: far more than rounding can lift a confidence above its ceiling."""


class ConfidenceWeights(ImmutableModel):
    """A logistic model of whether a routed class is in an image. One serves all of a release."""

    weights: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat, NonNegativeFloat]
    """One a column of `inputs`. None is negative, or `ceilings` would not hold."""
    bias: float
    sharpness: float
    """Turns a difference in support into log odds."""
    background_support: float

    def confidence(self, scores: Sequence[float], logits: Floats, support: Floats) -> Floats:
        """(claims,): the probability that each is in the image. Arrays are (claims, patches)."""
        sure = sigmoid(self._log_odds(self.inputs(scores, logits, support)))
        # A class that claims no patch gets half at most, whatever else speaks for it.
        return np.asarray(np.where(logits.max(1) > 0, sure, sure / 2), np.float32)

    def ceilings(self, scores: Sequence[float], support: Floats) -> Floats:
        """(claims,): what no head's logits can lift `confidence` above."""
        peaks = [shares.max(1) for shares in self._shares(support)]
        best = np.stack([_clipped_logit(scores), top_mean(np.maximum(support, 0), 4), *peaks], 1)
        return sigmoid(self._log_odds(best) + np.float32(_ROUNDING))

    def inputs(self, scores: Sequence[float], logits: Floats, support: Floats) -> Floats:
        """(claims, 4): what the router, the head and the arbiter each make of a claim."""
        belief = sigmoid(logits)
        region = belief**2 + np.float32(1e-9)
        region /= region.sum(1, keepdims=True)
        among_rivals, among_all = self._shares(support)
        columns = [
            _clipped_logit(scores),
            top_mean(support * belief, 4),
            (region * among_rivals).sum(1),
            (region * among_all).sum(1),
        ]
        return np.stack(columns, 1)

    def _log_odds(self, inputs: Floats) -> Floats:
        return inputs @ np.array(self.weights, np.float32) + np.float32(self.bias)

    def _shares(self, support: Floats) -> tuple[Floats, Floats]:
        """Each claim's share of each patch: among its rivals, and with the background too."""
        background = np.full_like(support[:1], self.background_support)
        among_all = softmax(self.sharpness * np.concatenate([support, background]).T).T[:-1]
        return softmax(self.sharpness * support.T).T, among_all


class Contest:
    """The routed classes of one layer in one image, which compete for the same pixels."""

    def __init__(
        self, scores: Scores, arbiter: Arbiter, weights: ConfidenceWeights, features: Features
    ) -> None:
        self.scores = scores
        self._weights = weights
        self._support = arbiter.support(features, [member.id for member in scores])

    def ceilings(self) -> dict[Member, float]:
        """The highest confidence that each could get, before its head has run."""
        ceilings = self._weights.ceilings(list(self.scores.values()), self._support)
        return dict(zip(self.scores, ceilings.tolist(), strict=True))

    def verdicts(self, claims: Sequence[Claim], min_confidence: float | None) -> list[Verdict]:
        """One for each claim, which come in the order of `scores`. It never invents a claim."""
        own = np.stack([claim.logits for claim in claims])
        confidences = self._weights.confidence(list(self.scores.values()), own, self._support)
        return [
            Verdict(claim, sure, sure > claim.member.cut(min_confidence), claim.logits, rank)
            for claim, sure, rank in zip(claims, confidences.tolist(), self._support, strict=True)
        ]


def _clipped_logit(scores: Sequence[float]) -> Floats:
    return np.clip(logit(np.array(scores, np.float32)), -5, 5)
