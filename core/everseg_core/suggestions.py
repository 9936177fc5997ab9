"""Active learning: choosing uncertain and diverse photos to label next."""

import heapq
from collections.abc import Iterable

import numpy as np
from pydantic import ConfigDict, Field

from everseg_core.base_model import ImmutableModel
from everseg_core.errors import ParameterError

DOUBTFUL = 0.5
"""The doubt from which a photo is doubtful: by default, a confidence from 0.2 to 0.8."""

_REPEAT_FROM = 0.5
"""Photos whose descriptors have a higher cosine similarity count as redundant."""


class AcquisitionScore(ImmutableModel):
    """How useful labelling one photo would be to one class."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    release: int
    confidence: float
    doubt: float
    """How near the confidence is to the class's `min_confidence`, from 0 to 1."""
    unlike: float
    """How far the detection is from the class's examples, from 0 to 1. 0 if it is not routed."""
    priority: float
    descriptor: list[float] = Field(repr=False)
    """A unit vector that describes the photo's best-scoring patches."""


class Suggestion(ImmutableModel):
    file: str
    confidence: float
    reason: str
    written: str | None = Field(default=None, exclude_if=lambda path: path is None)
    """With `out`: the path of the photo's copy there."""


class Suggestions(ImmutableModel):
    photos: list[Suggestion]


def suggest(scored: Iterable[tuple[str, AcquisitionScore]], top: int) -> Suggestions:
    """Choose `top` photos by priority, with a penalty for resembling one already chosen."""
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
