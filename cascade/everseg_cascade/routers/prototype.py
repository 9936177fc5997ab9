"""The router of pixel and anomaly heads: whether this is the class's kind of photo.

A speck or a hairline does not show in the whole photo's patches, so the head decides presence.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from everseg_cascade.features import Features
from everseg_cascade.networks.backbone import NetworkSpec
from everseg_cascade.ops import Array, namespace, split_last, unit
from everseg_cascade.tensors import ClassFileError, Tensors, take
from everseg_core.arrays import Floats

MAX_PROTOTYPES = 96
STRIDE = 5
"""The output is a mean over patches, so every fifth patch is enough."""


@dataclass(frozen=True, eq=False)
class PrototypeTable:
    prototypes: Array
    """(routers * count, width). A router with fewer than `count` repeats its own."""
    routers: int

    def __call__(self, features: Features) -> Array:
        xp, valid = namespace(features.patches), features.layout.valid[..., ::STRIDE, :]
        cosines = features.whitened[..., ::STRIDE, :] @ self.prototypes.mT
        by_router = split_last(cosines, self.routers)
        return xp.sum(xp.max(by_router, axis=-1), axis=-2) / xp.sum(valid, axis=-2)


@dataclass(frozen=True, eq=False)
class PrototypeRouter:
    TABLE_ROWS: ClassVar[int] = 16
    IS_EXACT: ClassVar[bool] = False

    own: Floats
    """(count, width): whitened unit vectors that stand for the examples' patches."""
    wider: Floats
    """(count, width): prototypes of the examples seen from farther away."""

    @classmethod
    def load(cls, tensors: Tensors, network: NetworkSpec) -> Self:
        def prototypes(name: str) -> Floats:
            if len(rows := take(tensors, name, None, network.width)) > MAX_PROTOTYPES:
                raise ClassFileError(f"the tensor {name} may have at most {MAX_PROTOTYPES} rows")
            return np.asarray(unit(rows))

        return cls(prototypes("router.own"), prototypes("router.wider"))

    def tensors(self) -> Tensors:
        return {f"router.{name}": rows.astype(np.float16) for name, rows in vars(self).items()}

    @classmethod
    def table(cls, routers: Sequence[Self]) -> PrototypeTable:
        each = [np.vstack([router.own, router.wider]) for router in routers]
        shape = max(rows.shape for rows in each)
        return PrototypeTable(np.vstack([np.resize(rows, shape) for rows in each]), len(routers))

    def evidence(self, features: Features) -> Floats:
        return self.nearest(features.whitened)

    def nearest(self, whitened: Floats) -> Floats:
        """For each of (..., width) patches, its best cosine with a prototype."""
        own, wider = ((whitened @ rows.T).max(-1) for rows in (self.own, self.wider))
        return np.asarray(np.maximum(own, wider), np.float32)

    def likeness(self, features: Features) -> float:
        """How like the examples a photo is at their own scale: its patches' mean best cosine."""
        return float((features.whitened @ self.own.T).max(1).mean())
