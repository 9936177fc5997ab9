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
    """The cascade's results for a photo, for monitoring."""

    patch_pass: PatchPass
    routed: list[LoadedClass]
    judgements: Judgements
    min_confidence: float | None
    counts: Mapping[str, int] = field(default_factory=dict)
    """Objects by label, if they were asked for."""


@dataclass(eq=False)
class Inference:
    """One photo's state in the cascade. Answers that share it reuse its passes and head outputs."""

    source: Photo | Size
    """The photo. Its size is enough with `given` features, if nothing is refined or measured."""
    given: Features | None = None
    """Precomputed features, which replace the backbone's pass at any requested detail."""
    admit: Callable[[Workload], None] = lambda _: None
    """Called with the tiles' cost before any tile runs. It may wait, or raise to refuse."""
    checkpoint: Callable[[], None] = lambda: None
    """Called between tiles and between prompts. It raises to cancel an abandoned request."""

    seconds: dict[str, float] = field(default_factory=dict)
    """The time spent in each stage."""
    observation: Observation | None = None
    """Set by the last answer that ran the classes."""

    pixels: dict[int, Bytes] = field(default_factory=dict)
    """The backbone's inputs, by the number of patches."""
    passes: dict[int | None, PatchPass] = field(default_factory=dict)
    """Passes by their number of patches. The key None is for the `given` features."""
    logits: dict[tuple[str, tuple[int, int]], Floats] = field(default_factory=dict)
    """Patch heads' logits, by class file digest and grid. They are valid in any release."""
    adapted: dict[str, Floats] = field(default_factory=dict)
    """Adapters' own logits, by digest."""
    maps: dict[tuple[str, float | None], PixelMaps] = field(default_factory=dict)
    """Pixel and anomaly heads' outputs, by digest and requested `scale`."""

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
