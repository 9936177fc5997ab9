"""A validation image, and what the benchmark asks a model about it."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, TypeVar

import numpy as np
from pycocotools import mask as coco

from everseg_cascade.engine import Engine
from everseg_cascade.inference import Inference
from everseg_core.arrays import Bools
from everseg_core.masks.rle import Rle
from everseg_core.parallel import map_ahead
from everseg_datasets import Masks, Sample
from everseg_training.features import encode_file

T = TypeVar("T")


class Case:
    """A photo's features and labels, with a cache that steps and variants share."""

    def __init__(self, sample: Sample, engine: Engine, patches: int) -> None:
        self.sample = sample
        self.photo, self.features = encode_file(engine, sample.image, patches)
        self.inference = Inference(self.photo, self.features)
        self._kept: dict[Hashable, Any] = {}

    @cached_property
    def truth(self) -> Masks:
        assert self.sample.read_masks is not None
        return self.sample.read_masks()

    def recall(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Cache `compute()` under `key`, which must name all its inputs besides this image."""
        if key not in self._kept:
            self._kept[key] = compute()
        value: T = self._kept[key]
        return value


def cases_of(samples: Sequence[Sample], engine: Engine, patches: int) -> list[Case]:
    threads = engine.runtime.concurrency
    return list(map_ahead(lambda sample: Case(sample, engine, patches), samples, threads))


@dataclass(frozen=True)
class CaseResult:
    masks: Mapping[str, Rle]
    scores: Mapping[str, float]
    """The router's score for every known class. Empty for a method without a router."""
    routed: frozenset[str]


class StepModel(Protocol):
    """What one variant knows after one step."""

    @property
    def digest(self) -> str:
        """A hash of everything that its answers depend on, besides code and the backbone."""
        ...

    @property
    def nbytes(self) -> int: ...

    def answer(self, case: Case) -> CaseResult: ...

    def own_mask(self, name: str, case: Case) -> tuple[float, Rle] | None:
        """A class's score and its mask before fusion, computed afresh. None without a mask."""
        ...


def encode(mask: Bools) -> Rle:
    counts = coco.encode(np.asfortranarray(mask).view(np.uint8))["counts"]
    return Rle(size=mask.shape, counts=counts.decode())
