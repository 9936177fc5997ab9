"""One image's features in the forms that routers, heads and arbiters share."""

from functools import cached_property

import numpy as np

from everseg_cascade.arrays import Floats, softmax
from everseg_cascade.backbone import Features
from everseg_cascade.reference import Reference

_AFFINITY_TEMPERATURE = 0.1


class View:
    """Each form is computed at most once, and depends on the image alone, never on a class."""

    def __init__(self, features: Features, reference: Reference) -> None:
        self.features = features
        self.reference = reference
        self.grid: tuple[int, int] = features.patches.shape[:2]

    @cached_property
    def tokens(self) -> Floats:
        """(patches, width), row by row."""
        patches = self.features.patches
        return patches.reshape(-1, patches.shape[-1]).astype(np.float32)

    @cached_property
    def whitened(self) -> Floats:
        """(patches, width), each of length one."""
        return self.reference.whiten(self.tokens)

    @cached_property
    def affinity(self) -> Floats:
        """(patches, patches). Multiplying by it averages each patch with those that look alike."""
        return softmax(self.whitened @ self.whitened.T / np.float32(_AFFINITY_TEMPERATURE))
