"""The model that every dataset format is read into. Training sees only this."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from everseg_core.arrays import Bools
from everseg_core.errors import ParameterError
from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Size
from everseg_core.names import name_key
from everseg_datasets.report import listing

GOOD_PARTS_HINT = (
    "if these are good parts, `learn --class NAME --good DIR` finds what is unlike them"
)


@dataclass(frozen=True)
class Masks:
    """One image's labels, each (height, width) at the size of the upright image."""

    by_class: Mapping[str, Bools]
    """The classes that have pixels here, which may overlap. Readers build each mask on access, so
    that a large photo's many classes need not be in memory together."""
    void: Bools | None = None
    """Pixels to ignore, for every class."""


@dataclass(frozen=True)
class Instance:
    """One object. Its mask has the size of the upright image, and lies within its class's."""

    label: str
    mask: Rle
    crowd: bool = False
    """Whether this is several objects that were not labelled separately."""


@dataclass(frozen=True)
class Box:
    """An object that is labelled by a box alone, in pixels of the upright image."""

    label: str
    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class Sample:
    image: Path
    present: frozenset[str]
    """The classes in the image. It is a negative for all others, except the `unknown`."""
    read_masks: Callable[[], Masks] | None = None
    """Rasterises on demand, so that a dataset of any size fits in memory. None for tags alone."""
    unknown: frozenset[str] = frozenset()
    """Classes that may or may not be in the image."""
    read_instances: Callable[[], Sequence[Instance]] | None = None
    """None if the labels do not separate instances."""
    boxes: tuple[Box, ...] = ()
    """Box-only objects. If a box's class has masks too, `read_masks` makes the box void."""


@dataclass(frozen=True)
class Record:
    """One image's labels, for a format's writer. With no instances or boxes it is a negative."""

    file_name: str
    """The image's path, relative to the folder of images. Writers copy no images."""
    size: Size
    instances: Sequence[Instance] = ()
    boxes: Sequence[Box] = ()
    void: Rle | None = None
    scores: Sequence[float] | None = None
    """One for each of `instances`, if they are predictions."""


@dataclass(frozen=True)
class Note:
    """What an export of stored examples records about a photo, beyond its labels."""

    kind: str | None
    """`positive` or `unlabelled`, for a photo with no annotations."""
    correction: bool
    rejected: Rle | None


@dataclass(frozen=True)
class Dataset:
    format: str
    split: str | None
    """The split that was read; None where the dataset has none."""
    classes: tuple[str, ...]
    """Class names in label order, without the background. Some may be absent from this split."""
    samples: tuple[Sample, ...]
    """The images, in a stable order that does not depend on the labels."""
    tag_only: frozenset[str] = frozenset()
    """Classes with no masks: image-level labels, or boxes alone."""
    pixels: Mapping[str, int] = field(default_factory=dict)
    """The number of labelled pixels of each class."""
    warnings: tuple[str, ...] = ()

    splits: tuple[str, ...] = ()
    """All the dataset's splits, whether read or not."""
    notes: Mapping[Path, Note] = field(default_factory=dict)
    has_good_parts: bool = False
    """Whether the layout marks the photos without its one class as defect-free parts."""

    def image_counts(self) -> dict[str, int]:
        """How many images show each class that has examples, in label order."""
        counts = Counter(name for sample in self.samples for name in sample.present)
        return {name: counts[name] for name in self.classes if counts[name]}

    def spelling(self, name: str) -> str | None:
        return next((own for own in self.classes if name_key(own) == name_key(name)), None)

    def select(self, names: Sequence[str] = ()) -> tuple[str, ...]:
        """The dataset's spelling of each of `names`; with none, every class that has examples."""
        usable = self.image_counts()
        where = f"the split {self.split!r}" if self.split else "the dataset"
        if not usable and not names:
            message = f"no class has a labelled image in {where}; {GOOD_PARTS_HINT}"
            raise ParameterError(message, code="empty_class")
        known = {name_key(name): name for name in self.classes}
        for name in names:
            if name_key(name) not in known:
                raise ParameterError(
                    f"the dataset has no class {name!r}; it has {listing(self.classes, 30)}",
                    code="unknown_class",
                )
            if known[name_key(name)] not in usable:
                message = f"the class {name!r} has no pixels or tags in {where}"
                hint = "" if usable else f"; {GOOD_PARTS_HINT}"
                raise ParameterError(message + hint, code="empty_class")
        return tuple(dict.fromkeys(known[name_key(name)] for name in names)) or tuple(usable)
