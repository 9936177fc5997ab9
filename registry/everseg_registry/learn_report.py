"""What a run of `learn` reports. It lives here because job records carry it to the service."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from everseg_cascade.classes.card import Quality
from everseg_core.base_model import ImmutableModel
from everseg_core.masks.rle import Rle

Outcome = Literal["no_worse", "too_few", "worse"]
"""The gate's verdict. `too_few` means no loss was seen, but too few photos to rule one out."""


class Disturbance(ImmutableModel):
    """An existing class that a new one is expected to take pixels from, or lose pixels to."""

    name: str
    share: float
    """The share of the losing class's pixels, from 0 to 1. If either class has a pixel head, it is
    measured on the new class's photos. Otherwise it is estimated from the sketches."""


class Preview(ImmutableModel):
    """Small masks of one example from the live and the next version, each run alone."""

    photo: str
    name: str
    live: Rle | None
    next: Rle | None


class Growth(ImmutableModel):
    """What `add` did to a class's examples, and the gate's verdict."""

    added: int
    """The number of photos that are new or newly labelled."""
    batch: int | None
    after: Quality | None = None
    """Held-out quality on the live version's examples and labels, to compare with `before`."""
    worse: bool = False
    outcome: Outcome | None = None
    """None where there was no live version with examples."""
    reason: str | None = None
    """The outcome, as a sentence."""
    set_aside: list[int] = []
    """Earlier pending batches that the gate tested separately and refused."""
    blame: list[str] = []
    previews: list[Preview] = []
    """Set only by a dry run."""


class ClassReport(ImmutableModel):
    name: str
    file: Path | None
    """Where the class file is on this machine. None after a dry run."""
    digest: str
    layer: str
    images: int
    negatives: int
    tag_only: bool
    head_kind: str | None = None
    """The kind of head, as named on the class's card."""
    quality: Quality
    before: Quality | None = Field(default=None, exclude_if=lambda quality: quality is None)
    """The previous version's quality: measured on its examples, or else taken from its card."""
    growth: Growth | None = None
    min_confidence: float | None = None
    """The class's own threshold, if one was fitted to held-out photos or yes and no answers."""
    added_ms: float | None = None
    """The time that its head adds to a routed photo, on the machine that learned it."""
    suspects: list[str] = []
    """Images that look mislabelled."""
    takes_from: list[Disturbance] = []
    loses_to: list[Disturbance] = []
    advice: list[str] = []
    """Suggestions for the user, as sentences."""


class Inspection(ImmutableModel):
    """A summary of what a dataset holds."""

    format: str
    split: str | None
    splits: list[str]
    images: dict[str, int]
    """The number of images of each class."""
    good_parts: dict[str, int] = {}
    """The number of defect-free photos for each class, if the layout marks them."""
    tag_only: list[str]
    warnings: list[str]


class Learning(ImmutableModel):
    release: int | None
    """None where nothing was published."""
    classes: list[ClassReport]
    warnings: list[str]
    refused: bool = False
    """Whether the gate blocked the release because a class would have got worse."""
