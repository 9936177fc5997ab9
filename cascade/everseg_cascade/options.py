"""What a caller may ask of the cascade. The routes take these as their query parameters."""

from typing import Literal, Self

from pydantic import ConfigDict, Field, ValidationError

from everseg_cascade.base_model import ImmutableModel
from everseg_cascade.errors import ParameterError
from everseg_cascade.images.geometry import DEFAULT_PATCHES, HIGH_DETAIL_PATCHES
from everseg_cascade.masks.fusion import Fusion


class Options(ImmutableModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    classes: tuple[str, ...] = ()
    """Answer for these classes only. The others still take part in arbitration."""
    threshold: float | None = Field(default=None, ge=0, le=1)
    """Route a class where its score is above this, in place of the class's own threshold."""
    detail: Literal["standard", "high"] = "standard"
    """`high` doubles the backbone's resolution, for small and thin things."""

    @classmethod
    def checked(cls, **values: object) -> Self:
        """Build from a caller's arguments, where None stands for the default."""
        if isinstance(values.get("classes"), str):
            values["classes"] = [values["classes"]]
        try:
            return cls.model_validate({k: v for k, v in values.items() if v is not None})
        except ValidationError as error:
            fault = error.errors()[0]
            raise ParameterError(f"{fault['loc'][0]}: {fault['msg']}") from error

    @property
    def patches(self) -> int:
        return HIGH_DETAIL_PATCHES if self.detail == "high" else DEFAULT_PATCHES


class SegmentOptions(Options):
    max_heads: int | None = Field(default=None, ge=0)
    """Run only the heads of this many routed classes, by falling score."""
    fusion: Fusion = Fusion.ARBITER
    """Who takes a pixel that several classes claim. `none` gives each class's own mask."""
    layer: str | None = None
    """Answer for this layer only."""


class TagOptions(Options):
    top_k: int | None = Field(default=None, ge=1)
    """List this many classes, present or not."""
    tagger: Literal["default", "kbk"] = "default"
    """`kbk` asks the release's KBK tagger, which has classes of its own."""
    explain: bool = False
    """Give each tag a small heat map of where the evidence is."""
