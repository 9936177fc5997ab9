"""What the cascade made of a photo, for whoever watches over its classes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np

from everseg_cascade.acquisition import doubt_of
from everseg_cascade.classes.loaded import LoadedClass
from everseg_cascade.features import Features
from everseg_cascade.networks.reference import Reference
from everseg_core.arrays import Floats
from everseg_core.suggestions import DOUBTFUL

_PATCHES = 31
"""Of a photo. A prime, so that they do not line up in a column."""
_INSIDE, _OUTSIDE = 32, 64
"""Patches of a class's sketch."""


@dataclass
class Observation:
    features: Features | None = None
    """None if no class was asked about."""
    routed: list[LoadedClass] = field(default_factory=list)
    present: list[LoadedClass] = field(default_factory=list)
    doubtful: list[LoadedClass] = field(default_factory=list)
    counts: Mapping[str, int] = field(default_factory=dict)
    """Of objects, by label, if they were asked for."""

    def note(
        self,
        features: Features,
        routed: Iterable[LoadedClass],
        judged: Mapping[LoadedClass, tuple[float, bool]],
        min_confidence: float | None,
    ) -> None:
        """`judged` has the confidence and the presence of those routed classes that got any."""
        self.features, self.routed = features, list(routed)
        self.present = [member for member, (_, present) in judged.items() if present]
        self.doubtful = [
            member
            for member, (confidence, _) in judged.items()
            if doubt_of(confidence, member.confidence_threshold(min_confidence)) >= DOUBTFUL
        ]


OBSERVATION: ContextVar[Observation | None] = ContextVar("observation", default=None)


@contextmanager
def observing() -> Iterator[Observation]:
    """Within the block, this thread's answer is noted."""
    token = OBSERVATION.set(observation := Observation())
    try:
        yield observation
    finally:
        OBSERVATION.reset(token)


class Unlikeness:
    """How unlike each class's examples a photo is as a whole, whether or not the class is routed.

    It compares a few patches with a few of each sketch, so it means something over many photos.
    """

    def __init__(self, members: Sequence[LoadedClass], reference: Reference) -> None:
        self._taught = np.empty((len(members), _INSIDE + _OUTSIDE, len(reference.mean)), np.float32)
        for rows, member in zip(self._taught, members, strict=True):
            sketch = member.file.sketch()
            sample = np.vstack([_spread(sketch.inside, _INSIDE), _spread(sketch.outside, _OUTSIDE)])
            rows[:] = reference.whiten(np.resize(sample, rows.shape))

    def __call__(self, features: Features) -> Floats:
        """(members,), from 0 to 1."""
        nearest = (self._taught @ _spread(features.whitened, _PATCHES).T).max(1)
        return np.asarray(np.clip(1 - nearest.mean(1), 0, 1), np.float32)


def _spread(rows: Floats, count: int) -> Floats:
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows)), dtype=int)]
