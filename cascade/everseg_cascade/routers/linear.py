"""CogCaS's router: one trained layer on the pooled features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from everseg_cascade.arrays import Floats
from everseg_cascade.backbone import NetworkSpec
from everseg_cascade.tensors import Tensors, take
from everseg_cascade.view import View


@dataclass(frozen=True, eq=False)
class LinearRouter:
    weight: Floats
    """(width,)"""
    bias: float

    @classmethod
    def load(cls, tensors: Tensors, network: NetworkSpec) -> Self:
        bias = float(take(tensors, "router.bias", 1)[0])
        return cls(take(tensors, "router.weight", network.width), bias)

    @classmethod
    def stack(cls, routers: Sequence[Self]) -> Callable[[View], Floats]:
        def outputs(view: View) -> Floats:
            # One at a time: a stacked product's low bits would depend on the number of routers.
            pooled = view.tokens.mean(0)
            return np.array([r.weight @ pooled + r.bias for r in routers], np.float32)

        return outputs

    def evidence(self, view: View) -> Floats:
        return view.tokens @ self.weight + np.float32(self.bias)
