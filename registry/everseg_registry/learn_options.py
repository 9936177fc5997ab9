"""The options of `learn`, as one value. It lives here because job records carry it to a worker."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from everseg_cascade.classes.card import Name
from everseg_core.errors import ParameterError
from everseg_core.options import Detail, Reading
from everseg_registry.release import MAX_NOTE_LENGTH

Method = Literal["default", "cogcas", "kbk"]
HeadChoice = Literal["auto", "patch", "adapter", "pixel", "pixel-only", "anomaly"]


class KbkPart(StrEnum):
    """KBK's components, in the order in which the paper's ablation adds them."""

    HFP = "hfp"
    URE = "ure"
    SPU = "spu"
    CGC = "cgc"


class LearnOptions(Reading):
    classes: tuple[Name, ...] = ()
    """Use only these classes; by default, all. Also gives binary masks their class name."""
    split: Name | None = None
    """The dataset split to read, such as train or val."""
    max_images: int | None = Field(default=None, ge=1)
    """Use at most this many positives, and as many negatives."""
    seed: int | None = None
    """The random seed, 0 by default. The same seed and labels give the same class file."""
    layer: Name | None = None
    """The layer to put the classes in. Classes compete for pixels only within a layer."""
    replace: bool = False
    """Publish the next version of a class that exists."""
    add: bool = False
    """Add the photos to the class's stored examples, and learn from all of them. The live version's
    method, head, detail and seed are reused unless given."""
    force: bool = False
    """With add or replace: publish even a worse version. With add, also let a dataset remove a mask
    or replace the console's labels; with no dataset, take the last refused batch."""
    quick: bool = False
    """Skip the slow steps: trying pixel heads and adapters, and tuning the refiner."""
    masks_from_boxes: bool = False
    """Let the refiner turn each box into a mask."""
    format: str | None = Field(default=None, max_length=40)
    """Read the dataset as this format: coco, yolo, masks, class-folders..."""
    method: Method | None = None
    """`default`, or the method of a paper."""
    head: HeadChoice | None = None
    """The kind of head. `auto`, the default, picks the best. `pixel-only` uses no backbone tokens.
    """
    without: tuple[KbkPart, ...] = ()
    """With kbk: the parts to switch off."""
    replay: int = 0
    """With kbk: keep this many images a class, as features."""
    detail: Detail | None = None
    """The resolution that the backbone learns at: `high` doubles that of `standard`, the default,
    and `low` halves its patches. A pixel head reads the photo's own pixels at any detail."""
    skip_bad: bool = False
    """Skip faulty files, and do not stop at them."""
    dry_run: bool = False
    """Learn and report; keep nothing."""
    note: str = Field(default="", max_length=MAX_NOTE_LENGTH)
    """The reason for the change, stored with the release."""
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
        if self.force and not (self.add or self.replace):
            raise ParameterError("--force is for --add and --replace")
        if self.add and self.method == "kbk":
            raise ParameterError("a KBK tagger keeps no examples: drop --add")
        if self.head not in {None, "auto"} and self.method not in {None, "default"}:
            raise ParameterError("--head is for the default method")
        if self.quick and self.head in {"adapter", "pixel", "pixel-only"}:
            raise ParameterError(f"--head {self.head} trains, and --quick trains nothing: drop one")
        return self

    def for_inputs(self, roles: Sequence[str]) -> Self:
        """Validate the options against the inputs' roles. `good` selects an anomaly head."""
        datasets, has_good = roles.count("dataset"), "good" in roles
        if has_good and (
            self.head not in {None, "auto", "anomaly"} or self.method not in {None, "default"}
        ):
            raise ParameterError("--good learns an anomaly head: drop --head and --method")
        for role in {"positives", "good"}.intersection(roles):
            if len(self.classes) != 1:
                raise ParameterError(f"--{role} is for one class: name it with --class")
        if not datasets and not (self.classes and (self.add or has_good or "positives" in roles)):
            raise ParameterError("give a dataset, or --class with --add, --positives or --good")
        if self.method == "kbk" and (datasets != 1 or "positives" in roles):
            raise ParameterError("--method kbk learns from one dataset, without --positives")
        return self.model_copy(update={"head": "anomaly"}) if has_good else self
