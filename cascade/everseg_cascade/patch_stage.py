"""The patch stage: from a photo's features to scores, logits, support and confidence.

Routers, heads and the arbiter are written once, for any array library. Two schedules call them:

- `PatchPass` computes for one photo, and only what is asked for. A CPU serves this way.
- `SlotTables` computes for a padded batch, in fixed shapes and without reading a value back, so
  that a GPU can replay it as one graph.
"""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from everseg_cascade.classes.arbiter import Arbiter, Discriminants, adapted_support
from everseg_cascade.classes.confidence import ConfidenceWeights
from everseg_cascade.classes.loaded import LoadedClass, RouterScores
from everseg_cascade.classes.unlikeness import Unlikeness
from everseg_cascade.features import Features
from everseg_cascade.heads import PatchHead
from everseg_cascade.heads.cache import HeadCache
from everseg_cascade.heads.pixel import PixelHead
from everseg_cascade.heads.ridge import RidgeHead
from everseg_cascade.networks.reference import Reference
from everseg_cascade.ops import Array, namespace, top_indices
from everseg_cascade.routers import RouterBank
from everseg_core.arrays import Floats
from everseg_core.parallel import map_ahead

MAX_WATCHED = 64
"""The most classes that monitoring follows. The newest are chosen."""
_MANY_ROUTERS = 512
"""More than this are split between two threads."""


@dataclass(frozen=True, eq=False)
class PatchStage:
    """What the stage needs of one release."""

    members: Sequence[LoadedClass]
    arbiters: Mapping[str, Arbiter]
    """One for each layer in which a class has a head."""
    confidence: ConfidenceWeights
    reference: Reference
    heads: HeadCache

    @cached_property
    def routers(self) -> RouterBank:
        return router_bank(self.members, exact=True)

    @cached_property
    def thresholds(self) -> Array:
        return np.array([member.file.card.threshold for member in self.members])

    @cached_property
    def watched(self) -> list[LoadedClass]:
        return heapq.nlargest(MAX_WATCHED, self.members, key=lambda member: member.id)

    @cached_property
    def unlikeness(self) -> Unlikeness:
        return Unlikeness.of(self.watched, self.reference)

    def patch_head(self, member: LoadedClass) -> PatchHead:
        head = self.heads.get(member.digest, member.file.head)
        assert not isinstance(head, PixelHead)
        return head

    def discriminants(self, rivals: Sequence[LoadedClass]) -> Discriminants:
        """The arbiter's rows for these classes, which must share a layer."""
        return self.arbiters[rivals[0].layer].rows([member.id for member in rivals])


def router_bank(members: Sequence[LoadedClass], *, exact: bool) -> RouterBank:
    calibrations = [member.file.card.calibration for member in members]
    return RouterBank.of([member.router for member in members], calibrations, exact=exact)


class PatchPass(ABC):
    """One photo's pass through the stage, at one resolution. All its results are on the host."""

    def __init__(self, stage: PatchStage, grid: tuple[int, int]) -> None:
        self.stage, self.grid = stage, grid
        self._scores: Array | None = None
        self._support: dict[tuple[LoadedClass, ...], Floats] = {}

    @abstractmethod
    def features(self) -> Features:
        """The photo's features, as NumPy arrays."""

    def scores(self) -> Array:
        """(members,): the routers' scores, from 0 to 1, computed once a pass."""
        if self._scores is None:
            routers = self.stage.routers
            each = partial(map_ahead, threads=2) if len(routers.order) > _MANY_ROUTERS else map
            self._scores = routers.scores(self.features(), each)
        return self._scores

    def logits(self, members: Sequence[LoadedClass]) -> list[Floats]:
        """(patches,) for each class. Heads run one at a time, so that none affects another."""
        return [self.stage.patch_head(member).logits(self.features()) for member in members]

    def support(self, rivals: RouterScores) -> Floats:
        """(rivals, patches), for classes of one layer."""
        if (key := tuple(rivals)) not in self._support:
            self._support[key] = self._compute_support(key)
        return self._support[key]

    def confidence(
        self, rivals: RouterScores, logits: Mapping[LoadedClass, Floats]
    ) -> RouterScores:
        """The confidence of each rival that is in `logits`. Every adapter class must be in it."""
        support = self.support(rivals)
        if any(member.has_adapter for member in logits):
            rows = zip(rivals, support, strict=True)
            support = np.stack(
                [adapted_support(s, logits[m]) if m.has_adapter else s for m, s in rows]
            )
        silent = np.full(support.shape[1], -1, np.float32)
        stacked = np.stack([logits.get(member, silent) for member in rivals])
        sure = self.stage.confidence.confidence(_array(rivals), stacked, support).tolist()
        return {member: one for member, one in zip(rivals, sure, strict=True) if member in logits}

    def ceilings(self, rivals: RouterScores) -> RouterScores:
        """The highest confidence that each could get, before its head has run."""
        ceilings = self.stage.confidence.ceilings(_array(rivals), self.support(rivals))
        return dict(zip(rivals, ceilings.tolist(), strict=True))

    def unlikeness(self) -> Array:
        """(watched,): how unlike each watched class's examples the photo is, from 0 to 1."""
        return self.stage.unlikeness(self.features())

    def _compute_support(self, rivals: Sequence[LoadedClass]) -> Floats:
        return np.ascontiguousarray(self.stage.discriminants(rivals).support(self.features()))


class HostPass(PatchPass):
    def __init__(self, stage: PatchStage, features: Features) -> None:
        super().__init__(stage, features.grid)
        self._features = features

    def features(self) -> Features:
        return self._features


class Slots(NamedTuple):
    """A batch's results. Each photo's slots hold the classes furthest above their thresholds."""

    scores: Array
    """(batch, members)"""
    rows: Array
    """(batch, slots): each slot's member."""
    logits: Array
    """(batch, slots, patches). Valid only for a class with a ridge head."""
    support: Array
    confidence: Array
    """(batch, slots), against the routed classes in the other slots."""
    unlikeness: Array
    """(batch, watched)"""


@dataclass(frozen=True, eq=False)
class SlotTables:
    """A release as arrays with a row a class, and zeros for a part that a class does not have."""

    routers: RouterBank
    thresholds: Array
    """Routing thresholds. A class without a head gets 2: slotted last, and never a rival."""
    layers: Array
    ridges: RidgeHead
    discriminants: Discriminants
    confidence: ConfidenceWeights
    unlikeness: Unlikeness

    def run(self, features: Features, slots: int) -> Slots:
        xp, scores = namespace(features.patches), self.routers.scores(features)
        rows = top_indices(scores - self.thresholds, min(slots, len(self.thresholds)))
        logits = self.ridges[rows].stacked_logits(features)
        support = self.discriminants[rows].support(features)
        own, layers = xp.take_along_axis(scores, rows, axis=-1), self.layers[rows]
        is_routed = own > self.thresholds[rows]
        rivals = (layers[..., None] == layers[..., None, :]) & is_routed[..., None, :]
        own, rivals = (xp.astype(one, xp.float32) for one in (own, rivals))
        confidence = self.confidence.confidence(own, logits, support, rivals)
        return Slots(scores, rows, logits, support, confidence, self.unlikeness(features))


def _array(scores: RouterScores) -> Floats:
    return np.array(list(scores.values()), np.float32)
