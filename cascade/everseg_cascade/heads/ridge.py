"""The default head: a linear guess at each patch, which the image's own structure then refines."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from everseg_cascade.features import Features, FeaturesGraph
from everseg_cascade.graphs import Value
from everseg_cascade.networks.backbone import NetworkSpec
from everseg_cascade.tensors import Tensors, take
from everseg_core.arrays import Floats, sigmoid, top_mean, unit

# One row a round, and one column a term of `smooth_logits`. They are part of this kind of head:
# changing them would change the masks of class files that exist.
_ROUNDS = np.array(
    [
        [12.0, 4.8, -4.5, -6.5, 3.2, 3.8, 2.6, 2.2],
        [9.2, 2.1, -3.1, -11.8, 1.9, 2.6, 1.5, 1.8],
    ],
    np.float32,
)
_PEAK_PATCHES, _FULL, _CENTRE = 8, np.float32(0.95), np.float32(0.45)


@dataclass(frozen=True, eq=False)
class RidgeHead:
    weight: Floats
    """(2, width): on a patch's whitened token, and on those around it."""
    texture: Floats
    """(middle width,)"""
    bias: Floats
    """(1,)"""

    @classmethod
    def load(cls, tensors: Tensors, network: NetworkSpec) -> Self:
        return cls(
            take(tensors, "head.weight", 2, network.width),
            take(tensors, "head.texture", network.middle_width),
            take(tensors, "head.bias", 1),
        )

    def tensors(self) -> Tensors:
        return {f"head.{name}": array for name, array in vars(self).items()}

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in vars(self).values())

    def logits(self, features: Features) -> Floats:
        return smooth_logits(self.guess(features), features)

    def guess(self, features: Features) -> Floats:
        """(patches,): the share of each patch that the class covers, give or take."""
        own, around = (features.whitened @ weight for weight in self.weight)
        shares = own + features.blur(around) + features.texture @ self.texture + self.bias
        return np.asarray(shares, np.float32)

    def graph(self, features: FeaturesGraph) -> Value:
        whitened, write = features.whitened, features.whitened.graph
        own, around = (whitened @ weight for weight in self.weight)
        guess = own + features.blur(around) + features.texture @ self.texture + self.bias
        peak, centred = guess.top_mean(_PEAK_PATCHES) - _FULL, guess - _CENTRE
        zeros = 0.0 * guess
        fixed = [centred, features.smooth(centred), zeros + peak, zeros + 0.1]
        logits: Value = 8.0 * centred - 4.0 * peak.op("Min", 0.0)
        for weights in _ROUNDS:
            belief = logits.op("Sigmoid")
            inside, outside = (((side * side) @ whitened).unit() for side in (belief, 1.0 - belief))
            lean, contrast = belief - 0.5, whitened @ (inside - outside)
            votes = [features.affinity @ lean, features.smooth(lean), lean, contrast]
            logits = weights @ write.value(fixed + votes)
        return logits


def smooth_logits(guess: Floats, features: Features) -> Floats:
    """(patches,) shares to logits. Patches that look alike, or touch, come to agree."""
    fixed, logits = start(guess, features)
    for weights in _ROUNDS:
        logits = weights @ np.stack(fixed + votes(logits, features))
    return np.asarray(logits, np.float32)


def start(guess: Floats, features: Features) -> tuple[list[Floats], Floats]:
    """The terms that no round changes, and the logits before the first."""
    # An unfamiliar object gets a low guess all over, so the peak lowers the bar.
    peak = top_mean(guess, _PEAK_PATCHES) - _FULL
    centred = guess - _CENTRE
    fixed = [centred, features.smooth(centred), np.full_like(guess, peak), np.full_like(guess, 0.1)]
    return fixed, 8 * centred - 4 * np.minimum(peak, 0)


def votes(logits: Floats, features: Features) -> list[Floats]:
    belief = sigmoid(logits)
    inside, outside = (unit(side**2 @ features.whitened) for side in (belief, 1 - belief))
    lean = belief - np.float32(0.5)
    contrast = features.whitened @ (inside - outside)
    return [features.affinity @ lean, features.smooth(lean), lean, contrast]
