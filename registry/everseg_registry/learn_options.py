"""The options of `learn`, as one value. It lives here because job records carry it to a worker."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from everseg_cascade.classes.card import Name
from everseg_cascade.errors import ParameterError
from everseg_cascade.options import Arguments, Detail
from everseg_registry.release import MAX_NOTE_LENGTH


class KbkPart(StrEnum):
    """In the order in which the paper's ablation adds them."""

    HFP = "hfp"
    URE = "ure"
    SPU = "spu"
    CGC = "cgc"


class LearnOptions(Arguments):
    classes: tuple[Name, ...] = ()
    """Learn only these; by default, all. They also name binary masks."""
    split: Name | None = None
    """Such as train or val."""
    max_images: int | None = Field(default=None, ge=1)
    """At most this many positives, and as many negatives."""
    seed: int = 0
    """The same seed and labels give the same class file."""
    layer: Name | None = None
    """Classes compete for pixels only within a layer."""
    replace: bool = False
    """Publish the next version of a class that exists."""
    method: Literal["default", "cogcas", "kbk"] = "default"
    """The default, or a paper's."""
    without: tuple[KbkPart, ...] = ()
    """With kbk: switch off these of its parts."""
    replay: int = 0
    """With kbk: keep this many images a class, as features."""
    detail: Detail = "standard"
    """`high` doubles the resolution, for small and thin things."""
    skip_bad: bool = False
    """Go on without the faulty files."""
    dry_run: bool = False
    """Learn and report; keep nothing."""
    note: str = Field(default="", max_length=MAX_NOTE_LENGTH)
    """Why; kept with the release."""
    if_release: int | None = None
    """Publish only if this is still the newest release."""

    @field_validator("without", mode="before")
    @classmethod
    def _known_parts(cls, parts: Iterable[object]) -> list[str]:
        names = [str(part).lower() for part in parts]
        if unknown := sorted(set(names).difference(KbkPart)):
            raise ParameterError(
                f"KBK has no part {unknown[0][:40]!r}; it has {', '.join(KbkPart)}"
            )
        return names

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.replay < 0:
            raise ParameterError("replay cannot be negative")
        if self.method != "kbk" and (self.without or self.replay):
            raise ParameterError("--without and --replay are for --method kbk")
        if self.method == "kbk" and self.layer is not None:
            raise ParameterError("a KBK tagger has no class files or layers: drop --layer")
        return self
