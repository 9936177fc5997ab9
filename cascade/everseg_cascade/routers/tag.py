"""The router of a class learned from tags: its best patches, and the image as a whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from everseg_cascade.features import LATTICE_SCALE, Features, on_lattice
from everseg_cascade.networks.backbone import NetworkSpec
from everseg_cascade.ops import Array, namespace, top_k, unit
from everseg_cascade.tensors import Tensors, take
from everseg_core.arrays import Floats

_PATCHES_A_VOTE = 32


def top_count(patches: int) -> int:
    """The number of top patches to pool. It is a share of them, so any resolution works."""
    return int(_votes(np.float32(patches)))


def _votes(patches: Array) -> Array:
    xp = namespace(patches)
    return xp.clip(xp.round(patches / float(_PATCHES_A_VOTE)), 1.0, None)


@dataclass(frozen=True, eq=False)
class TagTable:
    patches: Array
    """(routers, width), on the lattice."""
    summaries: Array
    """(routers, width), on the lattice: for the class token."""
    summary_weights: Array

    def __call__(self, features: Features) -> Array:
        xp, layout = namespace(features.patches), features.layout
        products = layout.lowest(self.patches @ features.lattice.mT)
        # Photos in a batch pool different counts, so each takes a prefix of the longest list.
        best, votes = (
            top_k(products, products.shape[-1] // _PATCHES_A_VOTE + 1),
            _votes(layout.count),
        )
        ranks = xp.cumulative_sum(xp.ones_like(best), axis=-1)
        local = xp.sum(best * xp.astype(votes + 0.5 > ranks, xp.float32) / votes, axis=-1)
        whole = (self.summaries @ on_lattice(features.whitened_summary).mT)[..., 0]
        return (local + self.summary_weights * whole) / LATTICE_SCALE**2


@dataclass(frozen=True, eq=False)
class TagRouter:
    TABLE_ROWS: ClassVar[int] = 512
    IS_EXACT: ClassVar[bool] = True

    patch: Floats
    """(width,): a unit vector, for whitened patches."""
    summary: Floats
    """(width,): for the whitened class token. Its length is its weight beside the patches."""

    @classmethod
    def load(cls, tensors: Tensors, network: NetworkSpec) -> Self:
        patch = take(tensors, "router.patch", network.width)
        return cls(unit(patch), take(tensors, "router.summary", network.width))

    def tensors(self) -> Tensors:
        return {"router.patch": self.patch, "router.summary": self.summary}

    @classmethod
    def table(cls, routers: Sequence[Self]) -> TagTable:
        return TagTable(
            on_lattice(np.stack([router.patch for router in routers])),
            on_lattice(np.stack([unit(router.summary) for router in routers])),
            np.array([np.linalg.norm(router.summary) for router in routers], np.float32),
        )

    def evidence(self, features: Features) -> Floats:
        return np.asarray(features.whitened @ self.patch + features.whitened_summary @ self.summary)
