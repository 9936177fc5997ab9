"""The default head: a linear estimate at each patch, smoothed by the image's own structure."""

from dataclasses import dataclass
from typing import Self

from everseg_cascade.features import Features
from everseg_cascade.networks.backbone import NetworkSpec
from everseg_cascade.ops import Array, namespace, sigmoid, top_mean, unit
from everseg_cascade.tensors import Tensors, take

# One row a round, and one column a term of `smooth_logits`. They are part of this kind of head:
# changing them would change the masks of class files that exist.
_ROUNDS = (
    (12.0, 4.8, -4.5, -6.5, 3.2, 3.8, 2.6, 2.2),
    (9.2, 2.1, -3.1, -11.8, 1.9, 2.6, 1.5, 1.8),
)
_PEAK_PATCHES = 8
_FULL_PEAK = 0.95
_CENTRE = 0.45


@dataclass(frozen=True, eq=False)
class RidgeHead:
    """One class's head, or several if each array has leading (..., classes) axes."""

    weight: Array
    """(2, width): weights for a patch's whitened token, and for the blur of its neighbours'."""
    texture: Array
    """(middle width,)"""
    bias: Array
    """(1,)"""

    @classmethod
    def load(cls, tensors: Tensors, network: NetworkSpec) -> Self:
        return cls(
            take(tensors, "head.weight", 2, network.width),
            take(tensors, "head.texture", network.middle_width),
            take(tensors, "head.bias", 1),
        )

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(self.weight[rows], self.texture[rows], self.bias[rows])

    def tensors(self) -> Tensors:
        return {f"head.{name}": array for name, array in vars(self).items()}

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in vars(self).values())

    def logits(self, features: Features) -> Array:
        return self[None].stacked_logits(features)[..., 0, :]

    def stacked_logits(self, features: Features) -> Array:
        """(..., classes, patches)"""
        return features.layout.lowest(smooth_logits(self.guess(features), features).mT)

    def guess(self, features: Features) -> Array:
        """(..., patches, classes): an unclipped estimate of the share of each patch covered."""
        own, around = (features.whitened @ self.weight[..., row, :].mT for row in (0, 1))
        return own + features.blur(around) + features.texture @ self.texture.mT + self.bias.mT


def smooth_logits(guess: Array, features: Features) -> Array:
    """Turn (..., patches, classes) shares into logits, so that similar or near patches agree."""
    fixed, logits = start(guess, features)
    for weights in _ROUNDS:
        first, *rest = (
            w * term for w, term in zip(weights, fixed + votes(logits, features), strict=True)
        )
        logits = sum(rest, first)
    return logits


def start(guess: Array, features: Features) -> tuple[list[Array], Array]:
    """The terms that are the same in every round, and the initial logits."""
    # An unfamiliar object gets a low estimate everywhere, so a low peak lowers the threshold.
    peak = top_mean(features.layout.lowest(guess.mT), _PEAK_PATCHES)[..., None, :] - _FULL_PEAK
    centred = guess - _CENTRE
    logits = 8.0 * centred - 4.0 * namespace(peak).clip(peak, None, 0.0)
    return [centred, features.smooth(centred), peak, 0.1], logits


def votes(logits: Array, features: Features) -> list[Array]:
    belief, whitened = sigmoid(logits), features.whitened
    inside, outside = (unit((side * side).mT @ whitened) for side in (belief, 1.0 - belief))
    lean = belief - 0.5
    return [features.propagate(lean), features.smooth(lean), lean, whitened @ (inside - outside).mT]
