"""How unlike each class's examples a photo is as a whole, whether or not the class is routed.

Only a sample of patches is compared with each sketch, so the value is noisy for a single photo.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from everseg_cascade.classes.loaded import LoadedClass
from everseg_cascade.features import Features
from everseg_cascade.networks.reference import Reference
from everseg_cascade.ops import Array, namespace
from everseg_core.arrays import Floats

_PATCHES = 31
"""Patches sampled from a photo. The count is prime, so that they do not line up in a column."""
_INSIDE = 32
"""Foreground patches sampled from a class's sketch."""
_OUTSIDE = 64
"""Background patches sampled from it."""


@dataclass(frozen=True, eq=False)
class Unlikeness:
    taught: Array
    """(classes * samples, width), whitened."""
    places: Array
    """(_PATCHES, 1), from 0 to 1: where a photo's patches are sampled."""

    @classmethod
    def of(cls, members: Sequence[LoadedClass], reference: Reference) -> Self:
        taught = np.empty((len(members), _INSIDE + _OUTSIDE, len(reference.mean)), np.float32)
        for rows, member in zip(taught, members, strict=True):
            sketch = member.file.sketch()
            sample = np.vstack([_spread(sketch.inside, _INSIDE), _spread(sketch.outside, _OUTSIDE)])
            rows[:] = reference.whiten(np.resize(sample, rows.shape))
        places = np.linspace(0, 1, _PATCHES, dtype=np.float32)[:, None]
        return cls(taught.reshape(-1, taught.shape[-1]), places)

    def __call__(self, features: Features) -> Array:
        """(..., classes): the photo's mean cosine distance from each sketch, from 0 to 1."""
        xp, layout = namespace(features.patches), features.layout
        indices = xp.astype(self.places * (layout.count - 1), xp.int64)
        cosines = layout.take(features.whitened, indices)[..., 0, :] @ self.taught.mT
        classes = len(self.taught) // (_INSIDE + _OUTSIDE)
        by_class = xp.reshape(cosines, (*cosines.shape[:-1], classes, _INSIDE + _OUTSIDE))
        return xp.clip(1 - xp.mean(xp.max(by_class, axis=-1), axis=-2), 0.0, 1.0)


def _spread(rows: Floats, count: int) -> Floats:
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows)), dtype=int)]
