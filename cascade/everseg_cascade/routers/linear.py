"""CogCaS's router: one trained layer on each patch, pooled over the patches that score highest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from everseg_cascade.features import Features
from everseg_cascade.networks.backbone import NetworkSpec
from everseg_cascade.ops import Array, top_mean
from everseg_cascade.tensors import Tensors, take
from everseg_core.arrays import Floats

POOLED_PATCHES = 8


@dataclass(frozen=True, eq=False)
class LinearTable:
    weights: Array
    """(routers, width)"""
    biases: Array

    def __call__(self, features: Features) -> Array:
        products = features.layout.lowest(self.weights @ features.whitened.mT)
        return top_mean(products, POOLED_PATCHES) + self.biases


@dataclass(frozen=True, eq=False)
class LinearRouter:
    TABLE_ROWS: ClassVar[int] = 512
    IS_EXACT: ClassVar[bool] = False

    weight: Floats
    """(width,), for whitened patches."""
    bias: float

    @classmethod
    def load(cls, tensors: Tensors, network: NetworkSpec) -> Self:
        bias = float(take(tensors, "router.bias", 1)[0])
        return cls(take(tensors, "router.weight", network.width), bias)

    @classmethod
    def table(cls, routers: Sequence[Self]) -> LinearTable:
        biases = np.array([router.bias for router in routers], np.float32)
        return LinearTable(np.stack([router.weight for router in routers]), biases)

    def evidence(self, features: Features) -> Floats:
        return np.asarray(features.whitened @ self.weight + np.float32(self.bias))
