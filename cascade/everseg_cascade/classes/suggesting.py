"""Which unlabelled photos to look at next: those that a class doubts, and that differ."""

import heapq
import math
from collections.abc import Iterable

import numpy as np
from pydantic import ConfigDict, Field

from everseg_cascade.arrays import logit, unit
from everseg_cascade.base_model import ImmutableModel
from everseg_cascade.classes.claims import Member
from everseg_cascade.errors import ParameterError
from everseg_cascade.networks.features import Features
from everseg_cascade.results import Tag

DOUBTFUL = 0.5
"""At the default cut, that is a confidence from 0.2 to 0.8."""

_TOP_PATCHES = 8
_DOUBT_WIDTH = 1.2
"""In log odds, around the class's cut."""
_UNLIKE_WEIGHT = 0.3
_REPEAT_FROM = 0.5
"""Two photos whose best patches have a higher cosine would teach much the same."""


class Appraisal(ImmutableModel):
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


def doubt_of(confidence: float, cut: float) -> float:
    """From 0 to 1: how near the one is to the other."""
    own, bar = logit(np.array([confidence, cut], np.float32))
    return math.exp(-(((own - bar) / _DOUBT_WIDTH) ** 2) / 2)


def appraise(member: Member, tag: Tag, features: Features, release: int) -> Appraisal:
    best = np.argsort(member.router.evidence(features))[-_TOP_PATCHES:]
    descriptor = unit(features.whitened[best].sum(0))
    doubt = unlike = 0.0
    if tag.score > member.file.card.threshold or not member.has_head:
        doubt = doubt_of(tag.confidence, member.cut(None))
        taught = features.reference.whiten(member.file.sketch().inside)
        unlike = float(np.clip(1 - (features.whitened[best] @ taught.T).max(1).mean(), 0, 1))
    return Appraisal(
        release=release,
        confidence=tag.confidence,
        doubt=doubt,
        unlike=unlike,
        # The score orders the photos in which the class is not even routed.
        priority=doubt + _UNLIKE_WEIGHT * unlike * min(2 * tag.confidence, 1) + 0.01 * tag.score,
        descriptor=descriptor.astype(float).round(4).tolist(),
    )


def suggest(appraised: Iterable[tuple[str, Appraisal]], top: int) -> Suggestions:
    """By priority, less for likeness to a photo that is already chosen."""
    if top < 1:
        raise ParameterError("top must be at least 1")
    pool = heapq.nlargest(10 * top, appraised, key=lambda pair: pair[1].priority)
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


def _reason(one: Appraisal) -> str:
    if one.doubt >= DOUBTFUL:
        return "doubtful"
    return "unlike its examples" if one.unlike > one.doubt else "among the least certain"
