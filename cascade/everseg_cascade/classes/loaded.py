"""A class as a release holds it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from everseg_cascade.classes.classfile import ClassFile
from everseg_cascade.classes.rankers import OwnRanker
from everseg_cascade.heads.ridge import RidgeHead
from everseg_cascade.routers import Router
from everseg_core.options import DEFAULT_PATCHES, PATCHES

DEFAULT_MIN_CONFIDENCE = 0.5


@dataclass(frozen=True, eq=False)
class LoadedClass:
    """A class whose router is in memory. Its head stays on disk until it is needed."""

    name: str
    id: int
    layer: str
    digest: str
    file: ClassFile
    router: Router
    min_confidence: float | None = None
    min_instance_confidence: float | None = None
    min_area: int | None = None

    @property
    def has_head(self) -> bool:
        return self.file.card.head_kind is not None

    @property
    def has_pixel_head(self) -> bool:
        return self.file.card.head_kind == "pixel"

    @property
    def has_adapter(self) -> bool:
        return self.file.card.head_kind == "adapter"

    @property
    def has_anomaly_head(self) -> bool:
        return self.file.card.head_kind == "anomaly"

    @property
    def looks_at_one_kind(self) -> bool:
        """Whether the router only recognises the image domain, and the head decides presence."""
        return self.file.card.router_kind == "kind"

    @property
    def wants_high_detail(self) -> bool:
        """Whether it needs a high-detail pass. Cards before format 3 use the request's detail."""
        card = self.file.card
        return (
            card.format >= 3
            and card.settings.get("detail") == "high"
            and not self.looks_at_one_kind
        )

    @property
    def own_patches(self) -> int:
        """The number of patches it was learned at. Adapters and anomaly heads always use it."""
        detail = self.file.card.settings.get("detail")
        return next((count for name, count in PATCHES.items() if name == detail), DEFAULT_PATCHES)

    @cached_property
    def ranker(self) -> OwnRanker | None:
        return self.file.ranker()

    @cached_property
    def ridge_head(self) -> RidgeHead:
        """The ridge head, for a GPU's tables. It is cached so that the next release reuses it."""
        return RidgeHead.load(self.file.read("head."), self.file.network)

    def confidence_threshold(
        self, asked: float | None, default: float = DEFAULT_MIN_CONFIDENCE
    ) -> float:
        """The confidence needed to be present: the request's, else the class's, else `default`."""
        own = default if self.min_confidence is None else self.min_confidence
        return own if asked is None else asked

    def least_area(self, asked: int | None) -> int:
        """The smallest object to list, in pixels: the request's, else the class's, else 0."""
        return (self.min_area or 0) if asked is None else asked


RouterScores = dict[LoadedClass, float]
"""A router score or a confidence for each class, from 0 to 1."""
Wanted = Callable[[LoadedClass], bool]
"""Whether the request asked for a class."""
