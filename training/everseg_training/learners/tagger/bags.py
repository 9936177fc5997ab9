"""An image as a bag of unlabelled patches, for multiple-instance learning."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from everseg_cascade.features import Features
from everseg_cascade.ops import top_mean
from everseg_cascade.routers.tag import TagRouter, top_count
from everseg_core.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Bags:
    patches: Floats
    """(images, kept, width), whitened."""
    summaries: Floats
    """(images, width), whitened."""
    votes: int
    """How many of an image's patches the router averages."""

    @classmethod
    def of(cls, features: Features, size: int) -> Self:
        """One image, with `size` patches spread evenly over it, so that any two bags stack."""
        spread = np.linspace(0, len(features.whitened) - 1, size).round().astype(int)
        return cls(features.whitened[spread][None], features.whitened_summary, top_count(size))

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        bags = list(parts)
        patches = np.concatenate([bag.patches for bag in bags])
        return cls(patches, np.concatenate([bag.summaries for bag in bags]), bags[0].votes)

    def __len__(self) -> int:
        return len(self.patches)

    def __getitem__(self, images: Bools | Ints) -> "Bags":
        return Bags(self.patches[images], self.summaries[images], self.votes)

    def shortlist(self, direction: Floats, count: int) -> "Bags":
        """Each image's `count` patches that lie furthest along `direction`."""
        best = np.argpartition(self.patches @ direction, -count, axis=1)[:, -count:]
        return Bags(self.patches[np.arange(len(self))[:, None], best], self.summaries, self.votes)

    def pooled(self, direction: Floats, count: int) -> Floats:
        """(images, width): the mean of each image's shortlist."""
        return np.asarray(self.shortlist(direction, count).patches.mean(1), np.float32)

    def outputs(self, router: TagRouter) -> Floats:
        """(images,): the router's raw output for each image."""
        return np.asarray(
            top_mean(self.patches @ router.patch, self.votes) + self.summaries @ router.summary
        )
