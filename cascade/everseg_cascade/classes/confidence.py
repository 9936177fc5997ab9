"""Confidence: how sure a release is that a routed class is in a photo, given its rivals."""

from pydantic import NonNegativeFloat

from everseg_cascade.ops import Array, logit, namespace, relu, sigmoid, top_mean
from everseg_core.base_model import ImmutableModel

_ROUNDING = 1e-3
"""A margin on each ceiling, in log odds, far larger than any rounding error."""
_MAX_EXPONENT = 70.0
"""Keeps a sum of thousands of exponentials within float32."""


class ConfidenceWeights(ImmutableModel):
    """A logistic model of whether a routed class is in an image. A release's classes share one.

    `scores` are (..., classes), and `logits` and `support` are (..., classes, patches). `rivals`
    is (..., classes or 1, classes), with 1 where two compete. Without it, all compete.
    """

    weights: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat, NonNegativeFloat]
    """One weight for each of `inputs`. `ceilings` is an upper bound only if none is negative."""
    bias: float
    sharpness: float
    """Turns a difference in support into log odds."""
    background_support: float

    def confidence(
        self, scores: Array, logits: Array, support: Array, rivals: Array | None = None
    ) -> Array:
        """(..., classes): the probability that each is in the image."""
        xp, sure = (
            namespace(logits),
            sigmoid(self._log_odds(self.inputs(scores, logits, support, rivals))),
        )
        # Halve the confidence of a class that has no positive logit.
        return xp.where(xp.max(logits, axis=-1) > 0.0, sure, sure / 2.0)

    def ceilings(self, scores: Array, support: Array) -> Array:
        """(..., classes): an upper bound on `confidence`, whatever the heads' logits are."""
        peaks = [namespace(support).max(shares, axis=-1) for shares in self._shares(support, None)]
        best = [_clipped_logit(scores), top_mean(relu(support), 4), *peaks]
        return sigmoid(self._log_odds(best) + _ROUNDING)

    def inputs(
        self, scores: Array, logits: Array, support: Array, rivals: Array | None = None
    ) -> list[Array]:
        """The model's four inputs, each (..., classes), from the router, head and arbiter."""
        xp, belief = namespace(logits), sigmoid(logits)
        region = belief * belief + 1e-9
        region = region / xp.sum(region, axis=-1, keepdims=True)
        shares = [xp.sum(region * share, axis=-1) for share in self._shares(support, rivals)]
        return [_clipped_logit(scores), top_mean(support * belief, 4), *shares]

    def _log_odds(self, inputs: list[Array]) -> Array:
        terms = (weight * one for weight, one in zip(self.weights, inputs, strict=True))
        return sum(terms, self.bias)

    def _shares(self, support: Array, rivals: Array | None) -> tuple[Array, Array]:
        """Each class's softmax share of a patch: among its rivals, and with the background too."""
        xp, lead = namespace(support), self.sharpness * (support - self.background_support)
        odds = xp.exp(xp.clip(lead, -_MAX_EXPONENT, _MAX_EXPONENT))
        total = xp.sum(odds, axis=-2, keepdims=True) if rivals is None else rivals @ odds
        return odds / total, odds / (total + 1.0)


def _clipped_logit(scores: Array) -> Array:
    return namespace(scores).clip(logit(scores), -5.0, 5.0)
