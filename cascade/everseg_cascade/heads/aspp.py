"""CogCaS's head: DeepLab-v3's atrous spatial pyramid, after a layer that reduces the channels."""

from dataclasses import dataclass
from typing import Self

from everseg_cascade.features import Features
from everseg_cascade.networks.backbone import NetworkSpec
from everseg_cascade.ops import Array, convolve, namespace, relu
from everseg_cascade.tensors import Tensors, take

RATES = (6, 12, 18)
"""Patches between the taps of each 3x3 convolution."""


@dataclass(frozen=True, eq=False)
class _Dense:
    weight: Array
    """(outputs, inputs)"""
    bias: Array

    @classmethod
    def load(cls, tensors: Tensors, name: str, outputs: int | None, inputs: int) -> Self:
        weight = take(tensors, f"head.{name}.weight", outputs, inputs)
        return cls(weight, take(tensors, f"head.{name}.bias", len(weight)))

    @classmethod
    def load_3x3(cls, tensors: Tensors, name: str, channels: int) -> Self:
        """A convolution, as a layer on its nine taps side by side."""
        kernel = take(tensors, f"head.{name}.weight", channels, channels, 3, 3)
        weight = kernel.transpose(0, 2, 3, 1).reshape(channels, -1)
        return cls(weight, take(tensors, f"head.{name}.bias", channels))

    def __call__(self, inputs: Array) -> Array:
        return inputs @ self.weight.T + self.bias


@dataclass(frozen=True, eq=False)
class AsppHead:
    reduce: _Dense
    point: _Dense
    atrous: tuple[_Dense, ...]
    pooled: _Dense
    project: _Dense
    output: _Dense
    """Two channels: background and foreground."""

    @classmethod
    def load(cls, tensors: Tensors, network: NetworkSpec) -> Self:
        reduce = _Dense.load(tensors, "reduce", None, network.width)
        channels = len(reduce.bias)
        return cls(
            reduce,
            _Dense.load(tensors, "point", channels, channels),
            tuple(_Dense.load_3x3(tensors, f"atrous.{i}", channels) for i in range(len(RATES))),
            _Dense.load(tensors, "pooled", channels, channels),
            _Dense.load(tensors, "project", channels, (len(RATES) + 2) * channels),
            _Dense.load(tensors, "output", 2, channels),
        )

    @property
    def nbytes(self) -> int:
        layers = (self.reduce, self.point, *self.atrous, self.pooled, self.project, self.output)
        return sum(layer.weight.nbytes + layer.bias.nbytes for layer in layers)

    def logits(self, features: Features) -> Array:
        xp, reduced = namespace(features.tokens), relu(self.reduce(features.tokens))
        atrous = zip(self.atrous, RATES, strict=True)
        branches = [
            self.point(reduced),
            *(
                convolve(reduced, features.grid, one.weight.T, rate) + one.bias
                for one, rate in atrous
            ),
            xp.ones_like(reduced) * self.pooled(xp.mean(reduced, axis=-2, keepdims=True)),
        ]
        channels = self.output(relu(self.project(relu(xp.concat(branches, axis=-1)))))
        return channels[..., 1] - channels[..., 0]
