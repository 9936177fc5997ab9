"""Fusion: which class gets a pixel that several classes of one layer claim."""

from collections.abc import Callable, Sequence

import numpy as np

from everseg_cascade.classes.loaded import DEFAULT_MIN_CONFIDENCE
from everseg_cascade.classes.predictions import HeadOutput, Prediction
from everseg_cascade.ops import sigmoid
from everseg_core.arrays import Bools, Field, Floats
from everseg_core.options import Fusion

Rule = Callable[[Floats, Floats], Bools]
"""Maps logits and ranks, each (classes, pixels), to each class's mask, (classes, pixels)."""
BELOW_ANY_LOGIT = 1024


def unarbitrated(
    outputs: Sequence[HeadOutput], fusion: Fusion, min_confidence: float | None
) -> list[Prediction]:
    """Predictions for a fusion without an arbiter. A patch head's confidence is its score."""
    rarity = sorted(outputs, key=lambda output: -output.member.file.card.pixels)

    def confidence(output: HeadOutput) -> float:
        return output.maps.confidence if output.maps else output.score

    def rank(output: HeadOutput) -> Field:
        if fusion is Fusion.LOGITS:
            return output.logits
        # Whole numbers far enough apart to stay in order when they are interpolated.
        level = rarity.index(output) if fusion is Fusion.DISTRIBUTED else confidence(output)
        return np.full((1, 1) if output.maps else output.logits.shape, level, np.float32)

    def is_present(output: HeadOutput) -> bool:
        needed = output.member.confidence_threshold(
            min_confidence, DEFAULT_MIN_CONFIDENCE if output.maps else 0
        )
        # An anomaly head marks the most unusual region even of a good part, so always judge it.
        is_unjudged = fusion is Fusion.NONE and not output.member.has_anomaly_head
        return is_unjudged or confidence(output) > needed

    return [
        Prediction(output, confidence(output), is_present(output), output.logits, rank(output))
        for output in outputs
    ]


def ranks_of(predictions: Sequence[Prediction], fusion: Fusion) -> list[Field]:
    """Each prediction's ranks. Under the arbiter, pixel and anomaly heads outrank patch heads.

    Otherwise a wall would take the pixels of a crack in it, which its patch head cannot see.
    """
    if fusion is not Fusion.ARBITER or not any(
        prediction.output.maps for prediction in predictions
    ):
        return [prediction.rank for prediction in predictions]
    return [v.rank if v.output.maps else v.rank - np.float32(BELOW_ANY_LOGIT) for v in predictions]


def rule_of(fusion: Fusion) -> Rule:
    """The fusion's rule. Make a new one for each image, since the random rule has state."""
    match fusion:
        case Fusion.NONE:
            return lambda logits, _: logits > 0
        case Fusion.STRICT:
            return lambda logits, _: (logits > 0) & ((logits > 0).sum(0) == 1)
        case Fusion.POSTERIOR:
            return _posterior
        case Fusion.RANDOM:
            rng = np.random.default_rng(0)
            return lambda logits, _: _highest(logits > 0, rng.random(logits.shape, np.float32))
        case _:
            return lambda logits, ranks: _highest(logits > 0, ranks)


def _posterior(logits: Floats, scores: Floats) -> Bools:
    foreground = sigmoid(logits)
    posterior = scores * foreground
    return _highest((logits > 0) & (posterior > 1 - foreground.max(0)), posterior)


def _highest(claimed: Bools, ranks: Floats) -> Bools:
    """Leave each pixel with its highest claimant; on a tie, the first."""
    contested = np.flatnonzero(claimed.sum(0, dtype=np.uint16) > 1)
    winners = np.where(claimed[:, contested], ranks[:, contested], -np.inf).argmax(0)
    claimed[:, contested] = False
    claimed[winners, contested] = True
    return claimed
