"""Active learning's acquisition score: how much a class would gain from a photo's label."""

import math

import numpy as np

from everseg_cascade.classes.loaded import LoadedClass
from everseg_cascade.features import Features
from everseg_cascade.ops import unit
from everseg_core.answers import Tag
from everseg_core.suggestions import AcquisitionScore

_TOP_PATCHES = 8
_DOUBT_WIDTH = 1.2
"""Width of the doubt curve around the class's `min_confidence`, in log odds."""
_UNLIKE_WEIGHT = 0.3


def doubt_of(confidence: float, threshold: float) -> float:
    """How near a confidence is to its threshold: 1 at the threshold, and 0 far from it."""
    own, bar = (min(max(one, 1e-6), 1 - 1e-6) for one in (confidence, threshold))
    return math.exp(-((math.log(own * (1 - bar) / (bar * (1 - own))) / _DOUBT_WIDTH) ** 2) / 2)


def acquisition_score(
    member: LoadedClass, tag: Tag, features: Features, release: int
) -> AcquisitionScore:
    best = np.argsort(member.router.evidence(features))[-_TOP_PATCHES:]
    descriptor = unit(features.whitened[best].sum(0))
    doubt = unlike = 0.0
    if tag.score > member.file.card.threshold or not member.has_head:
        doubt = doubt_of(tag.confidence, member.confidence_threshold(None))
        taught = features.whiten(member.file.sketch().inside)
        unlike = float(np.clip(1 - (features.whitened[best] @ taught.T).max(1).mean(), 0, 1))
    return AcquisitionScore(
        release=release,
        confidence=tag.confidence,
        doubt=doubt,
        unlike=unlike,
        # The router's score breaks ties among photos in which the class is not routed.
        priority=doubt + _UNLIKE_WEIGHT * unlike * min(2 * tag.confidence, 1) + 0.01 * tag.score,
        descriptor=descriptor.astype(float).round(4).tolist(),
    )
