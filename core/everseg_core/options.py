"""What a caller may ask of the cascade. Queries, keywords and flags are all made from these."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Annotated, Any, Literal, Self, get_origin

import numpy as np
from pydantic import ConfigDict, Field, PositiveFloat, field_validator, model_validator

from everseg_core.base_model import ImmutableModel, validated
from everseg_core.errors import ParameterError

DEFAULT_PATCHES = 768
HIGH_DETAIL_PATCHES = 4 * DEFAULT_PATCHES
LOW_DETAIL_PATCHES = DEFAULT_PATCHES // 2
MAX_PROMPT_POINTS = 32
MAX_OBJECTS = 10_000
MAX_CHANNELS = 3
MAX_CHANNEL_NAME = 100
Detail = Literal["low", "standard", "high"]
Scale = Annotated[float, Field(ge=1e-9, le=1e9)]
PATCHES: dict[Detail, int] = {
    "low": LOW_DETAIL_PATCHES,
    "standard": DEFAULT_PATCHES,
    "high": HIGH_DETAIL_PATCHES,
}


class Fusion(StrEnum):
    ARBITER = "arbiter"
    NONE = "none"
    LOGITS = "logits"
    POSTERIOR = "posterior"
    DISTRIBUTED = "distributed"
    STRICT = "strict"
    RANDOM = "random"


class Arguments(ImmutableModel):
    """Settings that travel as one value, from a keyword, a flag or a query to their use."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    @classmethod
    def checked(cls, **values: object) -> Self:
        """From a caller's arguments. None is the default, and one name a list of one."""
        given = {name: value for name, value in values.items() if value is not None}
        for name, value in given.items():
            if isinstance(value, str) and cls.is_list(name):
                given[name] = [value]
        return validated(cls, given)

    @classmethod
    def is_list(cls, field: str) -> bool:
        return get_origin(cls.model_fields[field].annotation) is tuple

    @classmethod
    def among(cls, arguments: Mapping[str, object]) -> Self:
        """From those of the `arguments` that are this value's fields."""
        return cls.checked(**{name: arguments.get(name) for name in cls.model_fields})


class Reading(Arguments):
    """How a file's values become the picture that the networks see."""

    channels: tuple[Annotated[str, Field(min_length=1, max_length=MAX_CHANNEL_NAME)], ...] = Field(
        default=(), max_length=MAX_CHANNELS
    )
    """Which of the file's channels the networks see: `A[,B[,C]]`, by number from 1 or by name."""
    value_range: tuple[Annotated[float, Field(gt=-1e38, lt=1e38)], ...] = ()
    """`LOW,HIGH`: a deep image's black and white, for photos that must be scaled alike."""

    @property
    def is_default(self) -> bool:
        return not (self.channels or self.value_range)

    def over(self, other: "Reading") -> "Reading":
        """With `other`'s settings where this has none."""
        channels, value_range = (
            self.channels or other.channels,
            self.value_range or other.value_range,
        )
        return Reading(channels=channels, value_range=value_range)

    @field_validator("channels", "value_range", mode="before")
    @classmethod
    def _split_at_commas(cls, given: object) -> list[str]:
        items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        return [part.strip() for item in items if item != "" for part in str(item).split(",")]

    @field_validator("value_range")
    @classmethod
    def _rises(cls, given: tuple[float, ...]) -> tuple[float, ...]:
        if given and (len(given) != 2 or given[0] >= given[1]):
            raise ParameterError("value_range is LOW,HIGH: two numbers, the lower first")
        return given


class Options(Reading):
    classes: tuple[str, ...] = ()
    """Answer for these classes only. The others still take part in arbitration."""
    threshold: float | None = Field(default=None, ge=0, le=1)
    """Route a class where its score is above this, in place of the class's own threshold."""
    min_confidence: float | None = Field(default=None, ge=0, le=1)
    """A routed class is present above this confidence, in place of its stored setting."""
    detail: Detail | None = None
    """`high` doubles the resolution and `low` halves the patches, for routing and patch heads.
    Other heads always run as they were learned. By default a patch head learned at `high` is
    served at it, and the rest at `standard`."""
    scale: Scale | None = None
    """For classes with a pixel head: things are so many times as large, in pixels, as in the
    examples. By default 1, unless a far larger photo is clearly a sharper one."""

    @property
    def patches(self) -> int:
        """Of the pass that classes are routed on."""
        return PATCHES[self.detail or "standard"]


class MaskOptions(Options):
    max_heads: int | None = Field(default=None, ge=0)
    """Run only the heads of this many routed classes, by falling score."""
    layer: str | None = None
    """Answer for this layer only."""
    min_area: int | None = Field(default=None, ge=0)
    """Drop objects, or a mask's parts, of fewer pixels, in place of the class's stored setting."""
    measure: bool = False
    """Give each segment or instance its `measures`."""
    pixel_size: float | None = Field(default=None, gt=0, le=1e12)
    """A pixel's side, in any unit. It implies `measure`, and scales lengths and areas. By default
    the file's own, where it states one in a unit of length."""

    @property
    def measures(self) -> bool:
        return self.measure or self.pixel_size is not None


class SegmentOptions(MaskOptions):
    fusion: Fusion = Fusion.ARBITER
    """Who takes a pixel that several classes claim. `none` gives each class's own mask."""
    refine: bool = False
    """Give masks real edges, with the refiner."""


class InstanceOptions(MaskOptions):
    min_confidence: float | None = Field(default=None, ge=0, le=1)
    """List an object above this confidence, in place of its class's stored setting."""
    max_objects: int = Field(default=MAX_OBJECTS, ge=1)
    """List at most this many of each class, the most confident. `truncated` says if it had more."""
    doubtful: bool = False
    """Also list, apart and uncounted, the objects below the cut. Tracking uses them."""


class PromptOptions(Arguments):
    """In pixels of the upright image."""

    box: tuple[float, float, PositiveFloat, PositiveFloat] | None = None
    """x, y, width and height."""
    point: tuple[tuple[float, float], ...] = Field(default=(), max_length=MAX_PROMPT_POINTS)
    """x and y, on the object. One point or several."""
    not_point: tuple[tuple[float, float], ...] = Field(default=(), max_length=MAX_PROMPT_POINTS)
    """x and y, off the object. One point or several."""

    @field_validator("point", "not_point", mode="before")
    @classmethod
    def _one_or_many(cls, points: Any) -> object:
        is_one = isinstance(points, Iterable) and np.isscalar(next(iter(points), None))
        return [points] if is_one else points

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.box is None and not self.point:
            raise ParameterError("a prompt needs a box or a point")
        return self


class TagOptions(Options):
    top_k: int | None = Field(default=None, ge=1)
    """List this many classes, present or not."""
    tagger: Literal["default", "kbk"] = "default"
    """`kbk` asks the release's KBK tagger, which has classes of its own."""
    explain: bool = False
    """Give each tag a small heat map of where the evidence is."""
