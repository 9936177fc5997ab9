"""CogCaS's head: DeepLab-v3's atrous spatial pyramid, after a layer that reduces the channels."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from everseg_cascade.features import Features, FeaturesGraph
from everseg_cascade.graphs import Value
from everseg_cascade.networks.backbone import NetworkSpec
from everseg_cascade.tensors import Tensors, take
from everseg_core.arrays import Floats

RATES = (6, 12, 18)
"""Patches between the taps of each 3x3 convolution."""


@dataclass(frozen=True, eq=False)
class _Dense:
    weight: Floats
    """(outputs, inputs)"""
    bias: Floats

    @classmethod
    def load(cls, tensors: Tensors, name: str, outputs: int | None, inputs: int) -> Self:
        weight = take(tensors, f"head.{name}.weight", outputs, inputs)
        return cls(weight, take(tensors, f"head.{name}.bias", len(weight)))

    @classmethod
    def load_3x3(cls, tensors: Tensors, name: str, channels: int) -> Self:
        """A convolution, as a layer on the nine taps that `_taps` lays side by side."""
        kernel = take(tensors, f"head.{name}.weight", channels, channels, 3, 3)
        weight = kernel.transpose(0, 2, 3, 1).reshape(channels, -1)
        return cls(weight, take(tensors, f"head.{name}.bias", channels))

    def __call__(self, inputs: Floats) -> Floats:
        return inputs @ self.weight.T + self.bias

    def graph(self, inputs: Value) -> Value:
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

    def logits(self, features: Features) -> Floats:
        reduced = np.maximum(self.reduce(features.tokens), 0)
        grid = reduced.reshape(*features.grid, -1)
        branches = [
            self.point(reduced),
            *(layer(_taps(grid, rate)) for layer, rate in zip(self.atrous, RATES, strict=True)),
            np.broadcast_to(self.pooled(reduced.mean(0)), reduced.shape),
        ]
        projected = np.maximum(self.project(np.maximum(np.hstack(branches), 0)), 0)
        background, foreground = self.output(projected).T
        return np.asarray(foreground - background, np.float32)

    def graph(self, features: FeaturesGraph) -> Value:
        reduced = self.reduce.graph(features.tokens).op("Relu")
        layers = zip(self.atrous, RATES, strict=True)
        atrous = [features.convolve(reduced, one.weight.T, rate) + one.bias for one, rate in layers]
        pooled = self.pooled.graph(reduced.mean(0)).op("Expand", reduced.op("Shape"))
        branches = self.point.graph(reduced).op("Concat", *atrous, pooled, axis=1).op("Relu")
        return self.output.graph(self.project.graph(branches).op("Relu")) @ [-1.0, 1.0]


def _taps(grid: Floats, rate: int) -> Floats:
    """(rows, columns, channels) to (patches, 9 * channels), with zeros beyond the edges."""
    rows, columns, _ = grid.shape
    padded = np.pad(grid, ((rate, rate), (rate, rate), (0, 0)))
    starts = (0, rate, 2 * rate)
    taps = [padded[y : y + rows, x : x + columns] for y in starts for x in starts]
    return np.concatenate(taps, axis=-1).reshape(rows * columns, -1)
