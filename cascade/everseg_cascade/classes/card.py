"""A class's card: all that its file says about it, besides the tensors."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, JsonValue

from everseg_cascade.calibration import Calibration
from everseg_core.base_model import ImmutableModel
from everseg_core.media.bands import Channel
from everseg_core.names import DEFAULT_LAYER, check_name

CLASS_FORMAT = 4
Name = Annotated[str, AfterValidator(check_name)]
Share = Annotated[float, Field(ge=0, le=1)]


PromptKind = Literal["box", "points", "logits"]
"""What the refiner is told of a part: its box; also points in it; also the head's logits."""
PROMPT_KINDS: tuple[PromptKind, ...] = ("box", "points", "logits")


class Quality(ImmutableModel):
    """On the class's own images, each held out. None where there was nothing to measure on."""

    iou: Share | None = None
    iou_error: Share | None = Field(default=None, exclude_if=lambda error: error is None)
    """The standard error of `iou`, over the images."""
    iou_margin: Share | None = Field(default=None, exclude_if=lambda margin: margin is None)
    """`iou` ± this is a 95% interval for the IoU on all photos like these."""
    recall: Share | None = None
    false_alarms: Share | None = None
    images: int | None = Field(default=None, ge=0, exclude_if=lambda count: count is None)
    """The held-out photos with the class, which `recall` rests on. Older cards do not say."""
    masks: int | None = Field(default=None, ge=0, exclude_if=lambda count: count is None)
    """How many of those have a mask, which `iou` rests on."""
    negatives: int | None = Field(default=None, ge=0, exclude_if=lambda count: count is None)
    """The held-out photos without the class, which `false_alarms` rests on."""
    count_error: float | None = Field(default=None, ge=0, exclude_if=lambda error: error is None)
    """The mean error of a photo's count, as a share of it, where labels tell objects apart."""
    object_precision: Share | None = Field(default=None, exclude_if=lambda share: share is None)
    object_recall: Share | None = Field(default=None, exclude_if=lambda share: share is None)
    """Of the objects that are listed, and of the labelled ones, those that match the other."""
    counted: int | None = Field(default=None, ge=0, exclude_if=lambda count: count is None)
    """The held-out photos that those three rest on."""


class Refinement(ImmutableModel):
    """How a class's masks are refined: its logits, plus the refiner's for each of its parts."""

    prompts: tuple[PromptKind, ...] = Field(default=PROMPT_KINDS, min_length=1, max_length=3)
    """The refiner's answers to these are averaged."""
    weight: float = Field(default=9, ge=0, le=100)
    """Of that average. At 0 the refiner is not asked."""
    offset: float = Field(default=0.3, ge=-4, le=4)
    """Added to it, since some people draw wider outlines than others."""


class Card(ImmutableModel):
    format: int = CLASS_FORMAT
    name: Name
    layer: Name = DEFAULT_LAYER
    """A suggestion: the release decides."""
    router_kind: str
    head_kind: str | None
    """None for a class that only tags."""
    backbone: str
    """The identity of the one backbone that the class fits."""
    backbone_name: str
    calibration: Calibration
    threshold: Share
    """The class is routed where its score is above this."""
    images: int = Field(ge=0)
    """With the class. An anomaly head needs none: its good parts are its `negatives`."""
    negatives: int = Field(default=0, ge=0)
    pixels: int = Field(default=0, ge=0)
    """Labelled pixels that it was trained on."""
    channels: tuple[Channel, ...] = Field(default=(), max_length=3, exclude_if=lambda c: not c)
    """Those that it was learned from. None for ordinary photos, in grey or in colour."""
    settings: dict[str, JsonValue] = {}
    quality: Quality = Quality()
    refinement: Refinement | None = Field(default=None, exclude_if=lambda rule: rule is None)
    """Where cross-validation found a better one than the default."""
    checksum: str = ""
    """SHA-256 of the tensors, set when the file is written."""

    @property
    def min_confidence(self) -> float | None:
        """Its own cut, from its held-out photos. It becomes the class's setting when registered."""
        value = self.settings.get("min_confidence") if self.format >= 3 else None
        return float(value) if isinstance(value, float | int) and 0 <= value <= 1 else None
