"""A picture as the router and the head train on it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from everseg_cascade.features import Features
from everseg_training.training_set import Target


@dataclass(frozen=True, eq=False)
class CogcasSample:
    """Features are kept in half precision, since a training set has hundreds of these."""

    grid: tuple[int, int]
    tokens: Tensor
    """(patches, width)"""
    whitened: Tensor
    """(patches, width)"""
    share: Tensor
    """(patches,): how much of each patch's labelled part the class covers."""
    labelled: Tensor
    """(patches,): how much of each patch is not void."""
    source: int | None
    """The index of the positive that it comes from. None for a real photo without the class."""

    @classmethod
    def of(
        cls, features: Features, target: Target | None = None, source: int | None = None
    ) -> Self:
        """Pair an image's features with its patch labels. Without a `target`, it is a negative."""
        ones = np.ones(len(features.tokens), np.float32)
        share, labelled = (0 * ones, ones) if target is None else target.on_grid(features.grid)
        return cls(
            features.grid,
            torch.from_numpy(features.tokens).half(),
            torch.from_numpy(features.whitened).half(),
            torch.tensor(share),
            torch.tensor(labelled),
            source,
        )
