"""Arbitration: which of a layer's claims stand, and how sure the release is of each."""

from collections.abc import Sequence

import numpy as np

from everseg_cascade.arbiter import Arbiter
from everseg_cascade.arrays import logit, sigmoid, softmax, top_mean
from everseg_cascade.claims import Claim, Member, Verdict
from everseg_cascade.names import name_key
from everseg_cascade.view import View


class Layer:
    """The classes that compete for the same pixels, and their arbiter."""

    def __init__(self, members: Sequence[Member], arbiter: Arbiter) -> None:
        ordered = sorted(members, key=lambda member: name_key(member.name))
        self._rows = {member.id: row for row, member in enumerate(ordered, 1)}
        self._arbiter = arbiter

    def arbitrate(self, claims: Sequence[Claim], view: View) -> list[Verdict]:
        """One verdict a claim, in order. It may withdraw a claim, and never invents one."""
        rows = [0, *(self._rows[claim.member.id] for claim in claims)]
        ranks = view.affinity @ (
            view.tokens @ self._arbiter.weight[rows].T + self._arbiter.bias[rows]
        )
        shares = softmax(ranks).T[1:]
        verdicts = []
        for claim, share, rank in zip(claims, shares, ranks.T[1:], strict=True):
            own = sigmoid(claim.logits)
            agreement = top_mean(share * own, 8) + (share * own**2).sum() / max(
                (own**2).sum(), 1e-6
            )
            confidence = float(agreement + 2 * claim.score) / 4
            logits = np.minimum(claim.logits, claim.logits + logit(share) / 2)
            passes = claim.score > 0.5 if len(self._rows) == 1 else confidence > 0.5
            verdicts.append(
                Verdict(claim, confidence, passes and bool((logits > 0).any()), logits, rank)
            )
        return verdicts
