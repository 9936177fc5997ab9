"""Fusion: who takes a pixel that several classes of one layer claim."""

from collections.abc import Callable, Sequence
from enum import StrEnum

import numpy as np

from everseg_cascade.arrays import Bools, Floats, sigmoid
from everseg_cascade.classes.claims import Claim, Verdict

Rule = Callable[[Floats, Floats], Bools]
"""Logits and ranks, each (classes, pixels), to who holds each pixel, (classes, pixels)."""


class Fusion(StrEnum):
    ARBITER = "arbiter"
    NONE = "none"
    LOGITS = "logits"
    POSTERIOR = "posterior"
    DISTRIBUTED = "distributed"
    STRICT = "strict"
    RANDOM = "random"


def unarbitrated(
    claims: Sequence[Claim], fusion: Fusion, min_confidence: float | None
) -> list[Verdict]:
    """As a fusion without an arbiter ranks the claims. Their confidence is their score."""
    rarity = sorted(claims, key=lambda claim: -claim.member.file.card.pixels)

    def rank(claim: Claim) -> Floats:
        if fusion is Fusion.LOGITS:
            return claim.logits
        # Whole numbers far enough apart to stay in order when they are interpolated.
        level = rarity.index(claim) if fusion is Fusion.DISTRIBUTED else claim.score
        return np.full_like(claim.logits, level)

    def stands(claim: Claim) -> bool:
        return fusion is Fusion.NONE or claim.score > claim.member.cut(min_confidence, default=0)

    return [
        Verdict(claim, claim.score, stands(claim), claim.logits, rank(claim)) for claim in claims
    ]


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
