"""CogCaS's router: one trained layer on each patch, pooled over the patches that score highest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from everseg_cascade.features import Features, FeaturesGraph
from everseg_cascade.graphs import Value
from everseg_cascade.networks.backbone import NetworkSpec
from everseg_cascade.tensors import Tensors, take
from everseg_core.arrays import Floats, top_mean

POOLED_PATCHES = 8


@dataclass(frozen=True, eq=False)
class LinearRouter:
    weight: Floats
    """(width,), for whitened patches."""
    bias: float

    @classmethod
    def load(cls, tensors: Tensors, network: NetworkSpec) -> Self:
        bias = float(take(tensors, "router.bias", 1)[0])
        return cls(take(tensors, "router.weight", network.width), bias)

    @classmethod
    def stack(cls, routers: Sequence[Self]) -> Callable[[Features], Floats]:
        # One at a time: a stacked product's low bits would depend on the number of routers.
        return lambda features: top_mean(
            np.stack([r.evidence(features) for r in routers]), POOLED_PATCHES
        )

    def evidence(self, features: Features) -> Floats:
        return features.whitened @ self.weight + np.float32(self.bias)

    def graph(self, features: FeaturesGraph) -> Value:
        return (features.whitened @ self.weight + self.bias).top_mean(POOLED_PATCHES)
