"""The trained head: a small convolutional network that corrects a ridge head's logits."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from everseg_cascade.features import Features, FeaturesGraph
from everseg_cascade.graphs import Value
from everseg_cascade.heads.ridge import RidgeHead
from everseg_cascade.networks.backbone import NetworkSpec
from everseg_cascade.tensors import Tensors, take
from everseg_core.arrays import Floats

CHANNELS = 48
DILATIONS = (1, 2, 4)
INPUT_SCALE = 10
"""For tokens, which have length one."""
LOGIT_SCALE = 4


@dataclass(frozen=True, eq=False)
class ConvHead:
    ridge: RidgeHead
    embed: Floats
    """(width + middle width + 1, CHANNELS): on what `conv_inputs` gives."""
    kernels: Floats
    """(layers, 9 * CHANNELS, CHANNELS): the taps of a 3 by 3 window, row by row."""
    biases: Floats
    """(1 + layers, CHANNELS)"""
    out: Floats
    """(CHANNELS + 2,): on the channels, on the ridge head's logits, and a bias."""

    @classmethod
    def load(cls, tensors: Tensors, network: NetworkSpec) -> Self:
        return cls(
            RidgeHead.load(tensors, network),
            take(tensors, "head.embed", network.width + network.middle_width + 1, CHANNELS),
            take(tensors, "head.kernels", len(DILATIONS), 9 * CHANNELS, CHANNELS),
            take(tensors, "head.biases", 1 + len(DILATIONS), CHANNELS),
            take(tensors, "head.out", CHANNELS + 2),
        )

    def tensors(self) -> Tensors:
        own = {f"head.{name}": array for name, array in vars(self).items() if name != "ridge"}
        return {**self.ridge.tensors(), **own}

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.tensors().values())

    def logits(self, features: Features) -> Floats:
        return self.corrected(self.ridge.logits(features), features)

    def corrected(self, logits: Floats, features: Features) -> Floats:
        rows, columns = features.grid
        state = np.maximum(conv_inputs(logits, features) @ self.embed + self.biases[0], 0)
        for step, kernel, bias in zip(DILATIONS, self.kernels, self.biases[1:], strict=True):
            normed = state - state.mean(1, keepdims=True)
            normed /= np.sqrt((normed**2).mean(1, keepdims=True) + np.float32(1e-5))
            padded = np.pad(normed.reshape(rows, columns, -1), [(step, step), (step, step), (0, 0)])
            taps = range(0, 3 * step, step)
            windows = np.dstack([padded[y : y + rows, x : x + columns] for y in taps for x in taps])
            state = state + np.maximum(windows.reshape(len(state), -1) @ kernel + bias, 0)
        return np.asarray(state @ self.out[:-2] + self.out[-2] * logits + self.out[-1], np.float32)

    def graph(self, features: FeaturesGraph) -> Value:
        logits, scale = self.ridge.graph(features), float(LOGIT_SCALE)
        bounded = (scale * (logits / scale).op("Tanh")).reshape(-1, 1)
        inputs = tokens_graph(features).op("Concat", bounded, axis=1)
        state = (inputs @ self.embed + self.biases[0]).op("Relu")
        for step, kernel, bias in zip(DILATIONS, self.kernels, self.biases[1:], strict=True):
            normed = state.op("LayerNormalization", np.ones(CHANNELS, np.float32), epsilon=1e-5)
            state += (features.convolve(normed, kernel, step) + bias).op("Relu")
        corrected: Value = state @ self.out[:-2] + logits * self.out[-2] + self.out[-1]
        return corrected


def tokens_graph(features: FeaturesGraph) -> Value:
    """(patches, width + middle width)"""
    return float(INPUT_SCALE) * features.whitened.op("Concat", features.texture, axis=1)


def conv_inputs(logits: Floats, features: Features) -> Floats:
    """(patches, width + middle width + 1)"""
    tokens = [INPUT_SCALE * features.whitened, INPUT_SCALE * features.texture]
    return np.column_stack([*tokens, LOGIT_SCALE * np.tanh(logits / LOGIT_SCALE)])
