"""The adapter head: a class's own LoRA pass, for classes that the frozen features confuse."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from everseg_cascade.features import Features
from everseg_cascade.heads.ridge import RidgeHead
from everseg_cascade.networks.adapter import Adapter, adapter_shapes
from everseg_cascade.networks.backbone import NetworkSpec
from everseg_cascade.ops import Array
from everseg_cascade.tensors import ClassFileError, Tensors, take_within

CELLS = 4
"""Logits along a side of each adapted patch."""
RIDGE_SHARE = 0.3
"""The weight with which the ridge head's logits are added to the adapter's."""
_MAX_WEIGHT = 1e3


@dataclass(frozen=True, eq=False)
class AdapterHead:
    ridge: RidgeHead
    adapter: Adapter
    weight: Array
    """(width + middle width, CELLS**2): on an adapted patch's last and middle tokens."""
    bias: Array
    """(CELLS**2,)"""

    @classmethod
    def load(cls, tensors: Tensors, network: NetworkSpec) -> Self:
        if network.fixed_size is not None or not network.architecture.startswith("vit_"):
            raise ClassFileError("this backbone cannot take an adapter")

        def take(name: str, *shape: int) -> Array:
            return take_within(tensors, f"head.{name}", -_MAX_WEIGHT, _MAX_WEIGHT, *shape)

        shapes = adapter_shapes(network.width)
        head = cls(
            RidgeHead.load(tensors, network),
            Adapter({name: take(name, *shape) for name, shape in shapes.items()}),
            take("linear.weight", network.width + network.middle_width, CELLS**2),
            take("linear.bias", CELLS**2),
        )
        if extra := {name for name in tensors if name.startswith("head.")} - head._arrays().keys():
            raise ClassFileError(f"an adapter head has no tensor {min(extra)!r}")
        return head

    def tensors(self) -> Tensors:
        """The head's tensors for the class file, with the adapter's in half precision."""
        halves = {f"head.{n}": one.astype(np.float16) for n, one in self.adapter.arrays.items()}
        return {**self._arrays(), **halves}

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._arrays().values())

    def logits(self, features: Features) -> Array:
        """The ridge head's logits, on the shared pass. Without a photo the adapter cannot run."""
        return self.ridge.logits(features)

    def adapted_logits(self, tokens: Array, rows: Array, columns: Array) -> Array:
        """From (patches, width + middle width) to (CELLS * rows, CELLS * columns)."""
        cells = (tokens @ self.weight + self.bias).reshape(rows, columns, CELLS, CELLS)
        return cells.transpose(0, 2, 1, 3).reshape(CELLS * rows, CELLS * columns)

    def _arrays(self) -> Tensors:
        own = {**self.adapter.arrays, "linear.weight": self.weight, "linear.bias": self.bias}
        return {**self.ridge.tensors(), **{f"head.{name}": one for name, one in own.items()}}
