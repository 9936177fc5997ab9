"""What a run of `learn` reports. It lives here because job records carry it to the service."""

from pathlib import Path

from everseg_cascade.base_model import ImmutableModel
from everseg_cascade.classes.card import Quality


class Disturbance(ImmutableModel):
    """An existing class that a new one is expected to take pixels from."""

    name: str
    share: float
    """Of that class's pixels, from 0 to 1, estimated from the sketches."""


class LearnedClass(ImmutableModel):
    name: str
    file: Path | None
    """Where the class file is on this machine. None after a dry run."""
    digest: str
    layer: str
    images: int
    negatives: int
    tag_only: bool
    quality: Quality
    suspects: list[str] = []
    """Images that look mislabelled."""
    takes_from: list[Disturbance] = []
    advice: list[str] = []
    """In plain words."""


class Learning(ImmutableModel):
    release: int | None
    """None where nothing was published."""
    classes: list[LearnedClass]
    warnings: list[str]
