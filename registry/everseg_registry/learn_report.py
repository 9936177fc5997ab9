"""What a run of `learn` reports. It lives here because job records carry it to the service."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from everseg_cascade.classes.card import Quality
from everseg_core.base_model import ImmutableModel
from everseg_core.masks.rle import Rle

Outcome = Literal["no_worse", "too_few", "worse"]
"""What the gate found. `too_few` photos show no loss, and cannot rule out a large one."""


class Disturbance(ImmutableModel):
    """An existing class that a new one is expected to take pixels from, or lose pixels to."""

    name: str
    share: float
    """Of the loser's pixels, from 0 to 1. Where either has a pixel head, it is measured on the new
    class's photos; otherwise it is estimated from the sketches."""


class Preview(ImmutableModel):
    """One example as the live version and the next one answer it, each alone, at a small size."""

    photo: str
    name: str
    live: Rle | None
    next: Rle | None


class Growth(ImmutableModel):
    """What `add` did to a class's examples, and what the gate found on them."""

    added: int
    """Photos that are new, or newly labelled."""
    batch: int | None
    after: Quality | None = None
    """Measured as `before` is: on the live version's examples, by their labels then, held out."""
    worse: bool = False
    outcome: Outcome | None = None
    """None where there was no live version with examples."""
    reason: str | None = None
    """The outcome, as a sentence."""
    set_aside: list[int] = []
    """Batches that were waiting from before this run, and that the gate refused on their own."""
    blame: list[str] = []
    previews: list[Preview] = []
    """Only from a dry run."""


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
    """As on its card."""
    quality: Quality
    before: Quality | None = Field(default=None, exclude_if=lambda quality: quality is None)
    """Of a class that had a version: from its old examples, or else from that version's card."""
    growth: Growth | None = None
    min_confidence: float | None = None
    """Its own cut, where its held-out photos or the yes and no answers gave it one."""
    added_ms: float | None = None
    """What its head adds to a photo that it is routed on, on the machine that learned it."""
    suspects: list[str] = []
    """Images that look mislabelled."""
    takes_from: list[Disturbance] = []
    loses_to: list[Disturbance] = []
    advice: list[str] = []
    """In plain words."""


class Inspection(ImmutableModel):
    """What was understood of a dataset."""

    format: str
    split: str | None
    splits: list[str]
    images: dict[str, int]
    """By class."""
    good_parts: dict[str, int] = {}
    """By class, where the layout says that the photos without it are good parts."""
    tag_only: list[str]
    warnings: list[str]


class Learning(ImmutableModel):
    release: int | None
    """None where nothing was published."""
    classes: list[ClassReport]
    warnings: list[str]
    refused: bool = False
    """Nothing was published, because a class would have got worse."""
