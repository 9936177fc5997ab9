"""What every dataset format is read into. Nothing past this module knows a format."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from everseg_cascade.arrays import Bools


@dataclass(frozen=True)
class Masks:
    """One image's labels, each (height, width) at the size of the upright image."""

    by_class: Mapping[str, Bools]
    """Only the classes that have pixels here. They may overlap."""
    void: Bools | None = None
    """Pixels that are neither right nor wrong for any class."""


@dataclass(frozen=True)
class Sample:
    image: Path
    present: frozenset[str]
    """The classes in the image. It is a negative for every other class, but for the `unknown`."""
    read_masks: Callable[[], Masks] | None = None
    """Rasterises on demand, so that a dataset of any size fits in memory. None for tags alone."""
    unknown: frozenset[str] = frozenset()
    """Classes that the labels leave open here."""


@dataclass(frozen=True)
class Dataset:
    format: str
    split: str | None
    """The split that was read; None where the dataset has none."""
    classes: tuple[str, ...]
    """In label order, without the background."""
    samples: tuple[Sample, ...]
    """In a stable order that does not depend on the labels."""
    tag_only: frozenset[str] = frozenset()
    """Classes with no masks: image-level labels, or boxes alone."""
    pixels: Mapping[str, int] = field(default_factory=dict)
    """Labelled pixels a class."""
    warnings: tuple[str, ...] = ()
