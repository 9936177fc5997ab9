"""The values that pass between the cascade's stages."""

from dataclasses import dataclass

from everseg_cascade.classes.classfile import ClassFile
from everseg_cascade.features import Features
from everseg_cascade.routers import Router
from everseg_core.arrays import Field, Halves

DEFAULT_MIN_CONFIDENCE = 0.5


@dataclass(frozen=True, eq=False)
class LoadedClass:
    """A class as one release holds it. Its head stays on disk."""

    name: str
    id: int
    layer: str
    digest: str
    file: ClassFile
    router: Router
    min_confidence: float | None = None
    min_instance_confidence: float | None = None
    min_area: int | None = None

    @property
    def has_head(self) -> bool:
        return self.file.card.head_kind is not None

    @property
    def has_pixel_head(self) -> bool:
        return self.file.card.head_kind == "pixel"

    @property
    def wants_high_detail(self) -> bool:
        """Cards older than format 3 are served as they always were, at the request's detail."""
        card = self.file.card
        return (
            card.format >= 3 and card.settings.get("detail") == "high" and not self.has_pixel_head
        )

    def confidence_threshold(
        self, asked: float | None, default: float = DEFAULT_MIN_CONFIDENCE
    ) -> float:
        """It is present above this confidence: the request's, else its own, else the default."""
        return next(cut for cut in (asked, self.min_confidence, default) if cut is not None)

    def least_area(self, asked: int | None) -> int:
        """Its objects have at least so many pixels: the request's, else its own, else any."""
        return (self.min_area or 0) if asked is None else asked


Scores = dict[LoadedClass, float]
"""Router scores."""
Passes = dict[LoadedClass, Features]
"""The classes whose heads are to run, each with the pass of the backbone that it reads."""


@dataclass(frozen=True, eq=False)
class PixelMaps:
    """What a pixel head says about a photo, in working pixels."""

    logits: Halves
    """(height, width)"""
    flows: Halves | None
    """(3, height / 2, width / 2), as a `UNet` gives them, if the head knows centres."""
    area: float
    """Of a typical object."""
    confidence: float
    scale: float
    """Things were taken to be so many times as large as in the examples."""


@dataclass(frozen=True, eq=False)
class HeadOutput:
    """What a routed class says about an image, on its own."""

    member: LoadedClass
    score: float
    logits: Field
    """(rows, columns), from its head. Each class has its own grid, which spans the image."""
    maps: PixelMaps | None = None
    """Where that is a pixel head."""


@dataclass(frozen=True, eq=False)
class Prediction:
    """A claim after the other classes of its layer have had their say."""

    claim: HeadOutput
    confidence: float
    present: bool
    logits: Field
    """(rows, columns): the class still claims a place above zero."""
    rank: Field
    """(rows, columns): among several claimants, the highest takes the pixel."""
    truncated: bool = False
    """Whether refining met its limit, and left some parts as the head drew them."""
