"""A small convolutional network that corrects a ridge head's logits. Formats 2 and 3 stored it."""

from dataclasses import dataclass
from typing import Self

from everseg_cascade.features import Features
from everseg_cascade.heads.ridge import RidgeHead
from everseg_cascade.networks.backbone import NetworkSpec
from everseg_cascade.ops import Array, convolve, namespace, relu
from everseg_cascade.tensors import Tensors, take

CHANNELS = 48
DILATIONS = (1, 2, 4)
INPUT_SCALE = 10.0
"""Scales the input tokens, which have length one."""
LOGIT_SCALE = 4.0


@dataclass(frozen=True, eq=False)
class ConvHead:
    ridge: RidgeHead
    embed: Array
    """(width + middle width + 1, CHANNELS): projects `conv_inputs`."""
    kernels: Array
    """(layers, 9 * CHANNELS, CHANNELS): the taps of a 3 by 3 window, row by row."""
    biases: Array
    """(1 + layers, CHANNELS)"""
    out: Array
    """(CHANNELS + 2,): weights for the channels and the ridge head's logits, then a bias."""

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

    def logits(self, features: Features) -> Array:
        xp, logits = namespace(features.patches), self.ridge.logits(features)
        state = relu(conv_inputs(logits, features) @ self.embed + self.biases[0])
        for step, kernel, bias in zip(DILATIONS, self.kernels, self.biases[1:], strict=True):
            centred = state - xp.mean(state, axis=-1, keepdims=True)
            normed = centred / xp.sqrt(xp.mean(centred * centred, axis=-1, keepdims=True) + 1e-5)
            state = state + relu(convolve(normed, features.grid, kernel, step) + bias)
        return state @ self.out[:-2] + logits * self.out[-2] + self.out[-1]


def scaled_tokens(features: Features) -> Array:
    """(..., patches, width + middle width): the backbone's input to conv and pixel heads."""
    forms = [features.whitened, features.texture]
    return INPUT_SCALE * namespace(features.patches).concat(forms, axis=-1)


def conv_inputs(logits: Array, features: Features) -> Array:
    """(patches, width + middle width + 1): the scaled tokens, and the bounded ridge logits."""
    xp = namespace(logits)
    bounded = LOGIT_SCALE * xp.tanh(logits / LOGIT_SCALE)
    return xp.concat([scaled_tokens(features), bounded[..., None]], axis=-1)
