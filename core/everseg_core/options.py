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
        """Validate a caller's arguments. None means the default, and a name a list of one."""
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
        """Build from the `arguments` that are fields of this class, and ignore the rest."""
        return cls.checked(**{name: arguments.get(name) for name in cls.model_fields})


class Reading(Arguments):
    """How a file's values become the picture that the networks see."""

    channels: tuple[Annotated[str, Field(min_length=1, max_length=MAX_CHANNEL_NAME)], ...] = Field(
        default=(), max_length=MAX_CHANNELS
    )
    """Which of the file's channels the networks see: `A[,B[,C]]`, by number from 1 or by name."""
    value_range: tuple[Annotated[float, Field(gt=-1e38, lt=1e38)], ...] = ()
    """`LOW,HIGH`: the values shown as black and white, to scale 16-bit or float photos alike."""

    @property
    def is_default(self) -> bool:
        return not (self.channels or self.value_range)

    def over(self, other: "Reading") -> "Reading":
        """Fill in unset settings from `other`."""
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
            raise ParameterError("value_range must be LOW,HIGH: two numbers, the lower first")
        return given


class Options(Reading):
    classes: tuple[str, ...] = ()
    """Answer for these classes only. The others still take part in arbitration."""
    threshold: float | None = Field(default=None, ge=0, le=1)
    """Route a class where its score is above this, in place of the class's own threshold."""
    min_confidence: float | None = Field(default=None, ge=0, le=1)
    """A routed class is present above this confidence. Overrides the class's stored setting."""
    detail: Detail | None = None
    """`high` doubles the resolution and `low` halves the patches, for routing and patch heads.
    Other heads always run as they were learned. By default a patch head learned at `high` is
    served at it, and the rest at `standard`."""
    scale: Scale | None = None
    """For pixel heads: the size of objects in pixels, relative to those in the examples. The
    default is 1, unless a far larger photo clearly has a higher resolution."""

    @property
    def patches(self) -> int:
        """The number of patches in the routing pass."""
        return PATCHES[self.detail or "standard"]


class MaskOptions(Options):
    max_heads: int | None = Field(default=None, ge=0)
    """Run only the heads of this many routed classes, by falling score."""
    layer: str | None = None
    """Answer for this layer only."""
    min_area: int | None = Field(default=None, ge=0)
    """Drop objects or mask parts with fewer pixels. Overrides the class's stored setting."""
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
    """How to assign a pixel that several classes claim. `none` gives each class's own mask."""
    refine: bool = False
    """Sharpen the edges of masks with the refiner."""


class InstanceOptions(MaskOptions):
    min_confidence: float | None = Field(default=None, ge=0, le=1)
    """List objects above this confidence. Overrides the class's stored setting."""
    max_objects: int = Field(default=MAX_OBJECTS, ge=1)
    """List at most this many objects of each class, best first. `truncated` says if it had more."""
    doubtful: bool = False
    """Also list the objects below `min_confidence`, separately and uncounted, for tracking."""


class PromptOptions(Arguments):
    """A box or points that pick out an object, in pixels of the upright image."""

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
