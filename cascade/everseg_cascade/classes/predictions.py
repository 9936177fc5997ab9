"""The values that pass between the cascade's stages."""

from collections.abc import Sequence
from dataclasses import dataclass

from everseg_cascade.classes.loaded import LoadedClass
from everseg_core.arrays import Field, Halves


@dataclass(frozen=True, eq=False)
class PixelMaps:
    """What a pixel head says about a photo, in working pixels; or an anomaly head, in patches."""

    logits: Halves
    """(height, width)"""
    flows: Halves | None
    """(3, height / 2, width / 2), as a `UNet` gives them, if the head predicts flows."""
    area: float
    """Of a typical object."""
    confidence: float
    scale: float | None
    """Things were taken to be so many times as large as in the examples."""
    heat: Field | None = None
    """Logits for a heat map, where the mask's will not do."""


@dataclass(frozen=True, eq=False)
class HeadOutput:
    """What a routed class says about an image, on its own."""

    member: LoadedClass
    score: float
    logits: Field
    """(rows, columns), from its head. Each class has its own grid, which spans the image."""
    maps: PixelMaps | None = None
    """Where that is a pixel head or an anomaly head."""


@dataclass(frozen=True, eq=False)
class Prediction:
    """A head's output after the other classes of its layer have had their say."""

    output: HeadOutput
    confidence: float
    present: bool
    logits: Field
    """(rows, columns): the class still claims a place above zero."""
    rank: Field
    """(rows, columns): among several claimants, the highest takes the pixel."""
    truncated: bool = False
    """Whether refining met its limit, and left some parts as the head drew them."""


Layers = Sequence[Sequence[Prediction]]
"""Predictions, by layer."""
