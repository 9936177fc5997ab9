"""Which unlabelled photos to label next: those that a class doubts, and that differ."""

import heapq
from collections.abc import Iterable

import numpy as np
from pydantic import ConfigDict, Field

from everseg_core.base_model import ImmutableModel
from everseg_core.errors import ParameterError

DOUBTFUL = 0.5
"""At the default cut, that is a confidence from 0.2 to 0.8."""

_REPEAT_FROM = 0.5
"""Two photos whose best patches have a higher cosine would teach much the same."""


class AcquisitionScore(ImmutableModel):
    """What one photo would be worth to one class."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    release: int
    confidence: float
    doubt: float
    """From 0 to 1: how near that is to the class's cut."""
    unlike: float
    """From 0 to 1: how far what it found lies from what it was taught. 0 if it is not routed."""
    priority: float
    descriptor: list[float] = Field(repr=False)
    """Of its best patches, with length one."""


class Suggestion(ImmutableModel):
    file: str
    confidence: float
    reason: str
    written: str | None = Field(default=None, exclude_if=lambda path: path is None)
    """With `out`: its copy there."""


class Suggestions(ImmutableModel):
    photos: list[Suggestion]


def suggest(scored: Iterable[tuple[str, AcquisitionScore]], top: int) -> Suggestions:
    """By priority, less for likeness to a photo that is already chosen."""
    if top < 1:
        raise ParameterError("top must be at least 1")
    pool = heapq.nlargest(10 * top, scored, key=lambda pair: pair[1].priority)
    descriptors = np.array([one.descriptor for _, one in pool])
    priorities, likeness = np.array([one.priority for _, one in pool]), np.zeros(len(pool))
    photos = []
    for _ in range(min(top, len(pool))):
        repeats = ((likeness - _REPEAT_FROM) / (1 - _REPEAT_FROM)).clip(0, 1)
        file, one = pool[best := int((priorities * (1 - repeats**2) - repeats / 1000).argmax())]
        photos.append(Suggestion(file=file, confidence=one.confidence, reason=_reason(one)))
        likeness = np.maximum(likeness, descriptors @ descriptors[best])
        priorities[best], likeness[best] = -1, 0
        descriptors[best] = 0
    return Suggestions(photos=photos)


def _reason(one: AcquisitionScore) -> str:
    if one.doubt >= DOUBTFUL:
        return "doubtful"
    return "unlike its examples" if one.unlike > one.doubt else "among the least certain"
