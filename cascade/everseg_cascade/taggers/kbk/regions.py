"""The few tokens that KBK attends over: an image's patches, pooled by similarity."""

from dataclasses import dataclass

import numpy as np

from everseg_cascade.features import Features
from everseg_cascade.ops import softmax, unit
from everseg_core.arrays import Floats

REGIONS = 12

_ROUNDS = 4
_SHARPNESS = 30


@dataclass(frozen=True, eq=False)
class Regions:
    tokens: Floats
    """(REGIONS + 1, width + middle width): last layer, then middle. The whole image comes last."""
    membership: Floats
    """(patches, REGIONS): each patch's share in each region."""


def pool_regions(features: Features) -> Regions:
    """Soft k-means, started from horizontal bands. Unlike a coarse grid, it keeps small objects."""
    patches = features.whitened
    bands = np.arange(len(patches)) * REGIONS // len(patches)
    membership = np.eye(REGIONS, dtype=np.float32)[bands]
    for _ in range(_ROUNDS):
        membership = softmax(_SHARPNESS * (patches @ unit(membership.T @ patches).T))
    middle = features.middle.astype(np.float32)
    deep = np.vstack([membership.T @ patches, features.whitened_summary])
    shallow = np.vstack([membership.T @ middle, middle.mean(0)])
    return Regions(np.hstack([unit(deep), unit(shallow)]), membership)
