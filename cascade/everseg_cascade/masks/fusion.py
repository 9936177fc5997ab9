"""Fusion: who takes a pixel that several classes of one layer claim."""

from collections.abc import Callable, Sequence

import numpy as np

from everseg_cascade.classes.loaded import DEFAULT_MIN_CONFIDENCE, HeadOutput, Prediction
from everseg_cascade.graphs import Value
from everseg_core.arrays import Bools, Field, Floats, sigmoid
from everseg_core.options import Fusion

Rule = Callable[[Floats, Floats], Bools]
"""Logits and ranks, each (classes, pixels), to who holds each pixel, (classes, pixels)."""
BELOW_ANY_LOGIT = 1024


def unarbitrated(
    claims: Sequence[HeadOutput], fusion: Fusion, min_confidence: float | None
) -> list[Prediction]:
    """As a fusion without an arbiter ranks the claims. A patch head's confidence is its score."""
    rarity = sorted(claims, key=lambda claim: -claim.member.file.card.pixels)

    def confidence(claim: HeadOutput) -> float:
        return claim.maps.confidence if claim.maps else claim.score

    def rank(claim: HeadOutput) -> Field:
        if fusion is Fusion.LOGITS:
            return claim.logits
        # Whole numbers far enough apart to stay in order when they are interpolated.
        level = rarity.index(claim) if fusion is Fusion.DISTRIBUTED else confidence(claim)
        return np.full((1, 1) if claim.maps else claim.logits.shape, level, np.float32)

    def stands(claim: HeadOutput) -> bool:
        cut = claim.member.confidence_threshold(
            min_confidence, DEFAULT_MIN_CONFIDENCE if claim.maps else 0
        )
        return fusion is Fusion.NONE or confidence(claim) > cut

    return [
        Prediction(claim, confidence(claim), stands(claim), claim.logits, rank(claim))
        for claim in claims
    ]


def ranks_of(verdicts: Sequence[Prediction], fusion: Fusion) -> list[Field]:
    """For the arbiter a pixel head outranks patch heads, which cannot see a crack in a wall."""
    if fusion is not Fusion.ARBITER or not any(verdict.claim.maps for verdict in verdicts):
        return [verdict.rank for verdict in verdicts]
    return [v.rank if v.claim.maps else v.rank - np.float32(BELOW_ANY_LOGIT) for v in verdicts]


def rule_of(fusion: Fusion) -> Rule:
    """A fresh rule for one image."""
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


def highest_graph(
    labels: Value, best: Value, label: int, logits: Value, rank: Value
) -> list[Value]:
    """`_highest`, a class at a time: each pixel's label and rank, once this class has claimed."""
    takes = (logits > 0.0) & (rank > best)
    return [takes.where(np.int32(label), labels), takes.where(rank, best)]
