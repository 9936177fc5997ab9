"""One request's state, which is passed down through the stages."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from time import perf_counter

from everseg_cascade.classes.loaded import LoadedClass
from everseg_cascade.classes.predictions import PixelMaps
from everseg_cascade.features import Features
from everseg_cascade.patch_stage import PatchPass
from everseg_cascade.workload import Workload
from everseg_core.arrays import Bytes, Floats
from everseg_core.media.photo import Photo, Size

Judgements = Mapping[LoadedClass, tuple[float, bool]]
"""Each class's confidence, and whether it is present."""


@dataclass
class Observation:
    """What the cascade made of a photo, for monitoring."""

    patch_pass: PatchPass
    routed: list[LoadedClass]
    judgements: Judgements
    min_confidence: float | None
    counts: Mapping[str, int] = field(default_factory=dict)
    """Objects by label, if they were asked for."""


@dataclass(eq=False)
class Inference:
    """A photo on its way through the cascade. Answers that share one share its passes and heads."""

    source: Photo | Size
    """A size will do where `given` features are neither refined nor measured."""
    given: Features | None = None
    """Stands in for the backbone's pass, at whatever detail is asked for."""
    admit: Callable[[Workload], None] = lambda _: None
    """Is shown the tiles before any is run. It may wait, or raise."""
    checkpoint: Callable[[], None] = lambda: None
    """Is called between tiles and between prompts. It raises if nobody waits for the answer."""

    seconds: dict[str, float] = field(default_factory=dict)
    """Spent in each stage."""
    observation: Observation | None = None
    """Of the last answer, if that asked the classes."""

    pixels: dict[int, Bytes] = field(default_factory=dict)
    """The backbone's inputs, by the number of patches."""
    passes: dict[int | None, PatchPass] = field(default_factory=dict)
    """By the number of patches. None is the pass of the `given` features."""
    logits: dict[tuple[str, tuple[int, int]], Floats] = field(default_factory=dict)
    """By class file digest and grid. A class never changes, so these hold for any release."""
    adapted: dict[str, Floats] = field(default_factory=dict)
    """Adapters' own logits, by digest."""
    maps: dict[tuple[str, float | None], PixelMaps] = field(default_factory=dict)
    """The same for pixel heads, by digest and by the `scale` that was asked for."""

    @classmethod
    def of(cls, photo: "Photo | Inference") -> "Inference":
        return photo if isinstance(photo, Inference) else cls(photo)

    @property
    def photo(self) -> Photo:
        assert isinstance(self.source, Photo)
        return self.source

    @property
    def has_photo(self) -> bool:
        return isinstance(self.source, Photo)

    @property
    def size(self) -> Size:
        return self.source.size if isinstance(self.source, Photo) else self.source

    def timed(self, stage: str) -> "_Timer":
        return _Timer(self.seconds, stage)


class _Timer:
    def __init__(self, seconds: dict[str, float], stage: str) -> None:
        self._seconds, self._stage = seconds, stage

    def __enter__(self) -> None:
        self._start = perf_counter()

    def __exit__(self, *_: object) -> None:
        spent = perf_counter() - self._start
        self._seconds[self._stage] = self._seconds.get(self._stage, 0) + spent
