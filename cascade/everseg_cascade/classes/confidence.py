"""Arbitration: which of a layer's claims stand, and how sure the release is of each."""

from collections.abc import Sequence

import numpy as np
from pydantic import NonNegativeFloat

from everseg_cascade.classes.arbiter import Arbiter
from everseg_cascade.classes.loaded import HeadOutput, LoadedClass, Passes, Prediction, Scores
from everseg_cascade.graphs import Value
from everseg_core.arrays import Floats, logit, sigmoid, softmax, top_mean
from everseg_core.base_model import ImmutableModel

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

    def graph(self, scores: Value, logits: Value, support: Value, routed: Value) -> Value:
        """`confidence`, of all a layer's classes. Only those that are `routed` are rivals."""
        belief = logits.op("Sigmoid")
        region = belief * belief + 1e-9
        region /= region.sum(1, keepdims=True)
        claims = routed.reshape(-1, 1).where(self.sharpness * support, -1e4)
        background = np.float32(self.sharpness * self.background_support)
        among_all = claims.op("Pad", [0, 0, 1, 0], background).op("Softmax", axis=0)
        clipped = scores.op("Clip", 1e-6, 1 - 1e-6)
        columns = [
            (clipped / (1.0 - clipped)).op("Log").op("Clip", -5.0, 5.0),
            (support * belief).top_mean(4),
            (region * claims.op("Softmax", axis=0)).sum(1),
            (region * among_all.op("Slice", [0], [-1], [0])).sum(1),
        ]
        sure = (self.weights @ scores.graph.value(columns) + self.bias).op("Sigmoid")
        return (logits.max(1) > 0.0).where(sure, sure / 2.0)

    def _log_odds(self, inputs: Floats) -> Floats:
        return inputs @ np.array(self.weights, np.float32) + np.float32(self.bias)

    def _shares(self, support: Floats) -> tuple[Floats, Floats]:
        """Each claim's share of each patch: among its rivals, and with the background too."""
        background = np.full_like(support[:1], self.background_support)
        among_all = softmax(self.sharpness * np.concatenate([support, background]).T).T[:-1]
        return softmax(self.sharpness * support.T).T, among_all


class Contest:
    """The routed classes of one layer in one image, which compete for the same pixels.

    Each is judged on its own pass of the backbone, with all the others as its rivals there.
    """

    def __init__(
        self, scores: Scores, arbiter: Arbiter, weights: ConfidenceWeights, passes: Passes
    ) -> None:
        """A class without a pass is only a rival. A pixel head judges its own presence."""
        self.scores = scores
        self._weights = weights
        self._passes = {m: passes[m] for m in scores if m in passes and not m.has_pixel_head}
        ids = [member.id for member in scores]
        self._support = {one: arbiter.support(one, ids) for one in set(self._passes.values())}

    def ceilings(self) -> dict[LoadedClass, float]:
        """The highest confidence that each could get, before its head has run."""
        scores = list(self.scores.values())
        ceilings = {one: self._weights.ceilings(scores, s) for one, s in self._support.items()}
        return {
            member: float(ceilings[self._passes[member]][row])
            for row, member in enumerate(self.scores)
            if member in self._passes
        }

    def verdicts(
        self, claims: Sequence[HeadOutput], min_confidence: float | None
    ) -> list[Prediction]:
        """One for each claim. It never invents a claim."""
        rows, scores = {m: row for row, m in enumerate(self.scores)}, list(self.scores.values())
        own = {one: np.full_like(support, -1) for one, support in self._support.items()}
        for claim in claims:
            if claim.maps is None:
                own[self._passes[claim.member]][rows[claim.member]] = claim.logits.ravel()
        confidences = {
            one: self._weights.confidence(scores, own[one], support)
            for one, support in self._support.items()
        }

        def verdict(claim: HeadOutput) -> Prediction:
            if claim.maps is not None:
                sure, rank = claim.maps.confidence, claim.logits
            else:
                one, row = self._passes[claim.member], rows[claim.member]
                sure, rank = float(confidences[one][row]), self._support[one][row].reshape(one.grid)
            return Prediction(
                claim,
                sure,
                sure > claim.member.confidence_threshold(min_confidence),
                claim.logits,
                rank,
            )

        return [verdict(claim) for claim in claims]


def _clipped_logit(scores: Sequence[float]) -> Floats:
    return np.clip(logit(np.array(scores, np.float32)), -5, 5)
