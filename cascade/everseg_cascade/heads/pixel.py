"""The pixel head: a small U-Net on the photo's own pixels, for small and thin objects."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from everseg_cascade.calibration import Calibration
from everseg_cascade.networks.backbone import NetworkSpec
from everseg_cascade.networks.tiles import CELL
from everseg_cascade.networks.unet import WEIGHTS, WIDTHS, UNetWeights
from everseg_cascade.ops import Array, relu
from everseg_cascade.tensors import ClassFileError, Tensors, take_within
from everseg_core.arrays import Floats
from everseg_core.media.photo import Size

MIN_ZOOM, MAX_ZOOM = 1 / 256, math.sqrt(2)
MAX_EXAMPLES = 256
_MAX_WEIGHT = 1e4


@dataclass(frozen=True, eq=False)
class PixelHead:
    weights: Mapping[str, Floats]
    """The U-Net's weights, plus `tokens.weight` and `tokens.bias` if the head reads tokens."""
    zoom: float
    """The factor that resizes an example to working pixels, which the U-Net sees."""
    sizes: tuple[Size, ...]
    """The size of each example."""
    spectra: Floats
    """(examples, 2, 3): each example's `spectrum`."""
    area: float
    """The area of a typical object or connected part, in working pixels."""
    has_flows: bool
    """Whether it predicts flows: each pixel's direction to its object's centre."""
    presence: Calibration
    """Maps `evidence` to the class's confidence."""

    @classmethod
    def load(cls, tensors: Tensors, network: NetworkSpec) -> Self:
        shapes = dict(WEIGHTS)
        if "head.tokens.weight" in tensors:
            if network.fixed_size is not None:
                raise ClassFileError("a pixel head cannot take tokens from this backbone")
            width = network.width + network.middle_width
            shapes |= {"tokens.weight": (WIDTHS[-1], width, 1, 1), "tokens.bias": WIDTHS[-1:]}

        def within(name: str, low: float, high: float, *shape: int | None) -> Floats:
            return take_within(tensors, f"head.{name}", low, high, *shape)

        weights = {n: within(n, -_MAX_WEIGHT, _MAX_WEIGHT, *shape) for n, shape in shapes.items()}
        within("spread", 0.01, _MAX_WEIGHT, *shapes["spread"])
        if len(sizes := within("sizes", 1, 2**24, None, 2)) > MAX_EXAMPLES:
            raise ClassFileError(f"the tensor head.sizes may have at most {MAX_EXAMPLES} rows")
        centre, slope = within("presence", 0.01, 100, 2).tolist()
        head = cls(
            weights,
            within("zoom", MIN_ZOOM, MAX_ZOOM, 1).item(),
            tuple(Size(*size) for size in sizes.astype(int).tolist()),
            within("spectra", -100, 100, len(sizes), 2, 3),
            within("area", 1, 2**32, 1).item(),
            bool(within("has_centres", 0, 1, 1).item()),
            Calibration(centre=centre, slope=slope),
        )
        if extra := {name for name in tensors if name.startswith("head.")} - head.tensors().keys():
            raise ClassFileError(f"a pixel head has no tensor {min(extra)!r}")
        return head

    def tensors(self) -> Tensors:
        rest: dict[str, object] = {
            "zoom": [self.zoom],
            "sizes": self.sizes,
            "spectra": self.spectra,
            "area": [self.area],
            "has_centres": [self.has_flows],
            "presence": [self.presence.centre, self.presence.slope],
        }
        every = {**self.weights, **rest}
        return {f"head.{name}": np.asarray(values, np.float32) for name, values in every.items()}

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.weights.values())

    @cached_property
    def unet_weights(self) -> UNetWeights:
        return UNetWeights({name: self.weights[name] for name in WEIGHTS})

    @property
    def has_tokens(self) -> bool:
        return "tokens.weight" in self.weights

    def embed(self, tokens: Array) -> Array:
        """Project `scaled_tokens` to the U-Net's token channels: (..., patches, channels)."""
        weight, bias = self.weights["tokens.weight"][..., 0, 0], self.weights["tokens.bias"]
        return relu(tokens @ weight.T + bias)


def cell_masses(logits: Floats) -> Floats:
    """(rows, columns): the sum of each cell's positive logits."""
    rows = np.maximum(logits, 0).reshape(-1, CELL, logits.shape[1]).sum(1)
    return np.asarray(rows.reshape(len(rows), -1, CELL).sum(2), np.float32)


def evidence(masses: Floats) -> float:
    """The log of the highest sum over 3 by 3 `cell_masses`, so the photo's size does not count."""
    padded = np.pad(masses, 1)
    rows = padded[:-2] + padded[1:-1] + padded[2:]
    return math.log1p((rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]).max())
