"""The default head: a small network on each patch, smoothed over patches that look alike."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from everseg_cascade.arrays import Floats
from everseg_cascade.backbone import NetworkSpec
from everseg_cascade.tensors import Tensors, take
from everseg_cascade.view import View


@dataclass(frozen=True, eq=False)
class MlpHead:
    hidden_weight: Floats
    """(hidden, width)"""
    hidden_bias: Floats
    output_weight: Floats
    """(hidden,)"""
    output_bias: Floats

    @classmethod
    def load(cls, tensors: Tensors, network: NetworkSpec) -> Self:
        weight = take(tensors, "head.hidden.weight", None, network.width)
        return cls(
            weight,
            take(tensors, "head.hidden.bias", len(weight)),
            take(tensors, "head.output.weight", 1, len(weight))[0],
            take(tensors, "head.output.bias", 1),
        )

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in vars(self).values())

    def logits(self, view: View) -> Floats:
        hidden = np.maximum(view.tokens @ self.hidden_weight.T + self.hidden_bias, 0)
        logits = hidden @ self.output_weight + self.output_bias
        return np.asarray((logits + view.affinity @ logits) / 2, np.float32)
