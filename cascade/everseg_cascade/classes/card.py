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
"""A part's prompt for the refiner: its box; box and points; or box, points and head logits."""
PROMPT_KINDS: tuple[PromptKind, ...] = ("box", "points", "logits")


class Quality(ImmutableModel):
    """Metrics on the class's own images, each held out. None where nothing could be measured."""

    iou: Share | None = None
    iou_error: Share | None = Field(default=None, exclude_if=lambda error: error is None)
    """The standard error of `iou`, over the images."""
    iou_margin: Share | None = Field(default=None, exclude_if=lambda margin: margin is None)
    """`iou` ± this is a 95% interval for the IoU on all photos like these."""
    recall: Share | None = None
    false_alarms: Share | None = None
    images: int | None = Field(default=None, ge=0, exclude_if=lambda count: count is None)
    """The number of held-out photos with the class, behind `recall`. None in older cards."""
    masks: int | None = Field(default=None, ge=0, exclude_if=lambda count: count is None)
    """The number of held-out photos with a mask, behind `iou`."""
    negatives: int | None = Field(default=None, ge=0, exclude_if=lambda count: count is None)
    """The number of held-out photos without the class, behind `false_alarms`."""
    count_error: float | None = Field(default=None, ge=0, exclude_if=lambda error: error is None)
    """The mean relative error of a photo's object count. Needs instance labels."""
    object_precision: Share | None = Field(default=None, exclude_if=lambda share: share is None)
    object_recall: Share | None = Field(default=None, exclude_if=lambda share: share is None)
    """Precision and recall of the listed objects, matched against the labelled ones."""
    counted: int | None = Field(default=None, ge=0, exclude_if=lambda count: count is None)
    """The number of held-out photos behind `count_error` and the two object metrics."""


class Refinement(ImmutableModel):
    """How a class's masks are refined: its logits, plus the refiner's for each of its parts."""

    prompts: tuple[PromptKind, ...] = Field(default=PROMPT_KINDS, min_length=1, max_length=3)
    """The refiner's logits for these prompts are averaged."""
    weight: float = Field(default=9, ge=0, le=100)
    """The weight of the refiner's averaged logits. At 0 the refiner does not run."""
    offset: float = Field(default=0.3, ge=-4, le=4)
    """Added to the refiner's logits, since some people draw wider outlines than others."""


class Card(ImmutableModel):
    format: int = CLASS_FORMAT
    name: Name
    layer: Name = DEFAULT_LAYER
    """The suggested layer. The release may put the class in another."""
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
    """Training images with the class. An anomaly head needs none: good parts are `negatives`."""
    negatives: int = Field(default=0, ge=0)
    pixels: int = Field(default=0, ge=0)
    """The number of labelled pixels that the class was trained on."""
    channels: tuple[Channel, ...] = Field(default=(), max_length=3, exclude_if=lambda c: not c)
    """The channels that the class was learned from. Empty for ordinary grey or colour photos."""
    settings: dict[str, JsonValue] = {}
    quality: Quality = Quality()
    refinement: Refinement | None = Field(default=None, exclude_if=lambda rule: rule is None)
    """Set only if cross-validation found a better rule than the default."""
    checksum: str = ""
    """SHA-256 of the tensors, set when the file is written."""

    @property
    def min_confidence(self) -> float | None:
        """The threshold fitted on held-out photos. Registering makes it the class's setting."""
        value = self.settings.get("min_confidence") if self.format >= 3 else None
        return float(value) if isinstance(value, float | int) and 0 <= value <= 1 else None
