"""A pixel head's router: whether this is the class's kind of photo.

A speck or a hairline does not show in the whole photo's patches, so the head says if it is there.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from everseg_cascade.features import Features, FeaturesGraph
from everseg_cascade.graphs import Value
from everseg_cascade.networks.backbone import NetworkSpec
from everseg_cascade.tensors import ClassFileError, Tensors, take
from everseg_core.arrays import Floats, unit

MAX_PROTOTYPES = 96
_STEP = 5
"""The output is a mean over patches, for which every fifth will do."""


@dataclass(frozen=True, eq=False)
class PrototypeRouter:
    own: Floats
    """(count, width): whitened unit vectors that stand for the examples' patches."""
    wider: Floats
    """The same, for the examples seen from farther away."""

    @classmethod
    def load(cls, tensors: Tensors, network: NetworkSpec) -> Self:
        def prototypes(name: str) -> Floats:
            if len(rows := take(tensors, name, None, network.width)) > MAX_PROTOTYPES:
                raise ClassFileError(f"the tensor {name} may have at most {MAX_PROTOTYPES} rows")
            return unit(rows)

        return cls(prototypes("router.own"), prototypes("router.wider"))

    def tensors(self) -> Tensors:
        return {f"router.{name}": rows.astype(np.float16) for name, rows in vars(self).items()}

    @classmethod
    def stack(cls, routers: Sequence[Self]) -> Callable[[Features], Floats]:
        # One at a time: a stacked product's low bits would depend on the number of routers.
        return lambda features: np.array(
            [router.nearest(features.whitened[::_STEP]).mean() for router in routers], np.float32
        )

    def evidence(self, features: Features) -> Floats:
        return self.nearest(features.whitened)

    def nearest(self, whitened: Floats) -> Floats:
        """For each of (..., width) patches, its best cosine with a prototype."""
        own, wider = ((whitened @ rows.T).max(-1) for rows in (self.own, self.wider))
        return np.asarray(np.maximum(own, wider), np.float32)

    def likeness(self, features: Features) -> float:
        """To an example as a whole, at its own scale."""
        return float((features.whitened @ self.own.T).max(1).mean())

    def graph(self, features: FeaturesGraph) -> Value:
        sample = features.whitened.op("Slice", [0], [features.tokens.length(0)], [0], [_STEP])
        return (sample @ np.vstack([self.own, self.wider]).T).max(1).mean(0)
