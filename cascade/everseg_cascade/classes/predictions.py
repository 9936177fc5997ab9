"""The values that pass between the cascade's stages."""

from collections.abc import Sequence
from dataclasses import dataclass

from everseg_cascade.classes.loaded import LoadedClass
from everseg_core.arrays import Field, Halves


@dataclass(frozen=True, eq=False)
class PixelMaps:
    """A pixel head's output, in working pixels, or an anomaly head's, in patches."""

    logits: Halves
    """(height, width)"""
    flows: Halves | None
    """(3, height / 2, width / 2), as a `UNet` gives them, if the head predicts flows."""
    area: float
    """The area of a typical object, in working pixels."""
    confidence: float
    scale: float | None
    """The assumed size of objects, relative to their size in the examples."""
    heat: Field | None = None
    """Logits for the heat map, if they differ from the mask's."""


@dataclass(frozen=True, eq=False)
class HeadOutput:
    """A routed class's output for an image, before arbitration."""

    member: LoadedClass
    score: float
    logits: Field
    """(rows, columns), from its head. Each class has its own grid, which spans the image."""
    maps: PixelMaps | None = None
    """Set for a pixel head or an anomaly head."""


@dataclass(frozen=True, eq=False)
class Prediction:
    """A head's output after arbitration against the other classes of its layer."""

    output: HeadOutput
    confidence: float
    present: bool
    logits: Field
    """(rows, columns): positive where the class claims the pixel."""
    rank: Field
    """(rows, columns): among several claimants, the highest takes the pixel."""
    truncated: bool = False
    """Whether refinement reached `MAX_PARTS` and left the smaller parts unrefined."""


Layers = Sequence[Sequence[Prediction]]
"""Predictions, by layer."""
