"""Rankers predict each proposal's IoU with a true object. One is shared by a release's classes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import safetensors.numpy

from everseg_cascade.tensors import Tensors, take
from everseg_core.arrays import Floats, Ints

INPUT_COUNT = 25
"""The number of inputs that `propose` measures for a proposal. Stored rankers depend on them."""


@dataclass(frozen=True, eq=False)
class SharedRanker:
    """Regression trees whose leaves sum to the squared IoU.

    The node arrays have one entry a node, and a leaf is its own child.
    """

    roots: Ints
    feature: Ints
    threshold: Floats
    children: Ints
    """(nodes, 2): for an input up to the threshold, and above it."""
    value: Floats
    min_confidence: Floats
    """(1,): by default an instance is listed above this predicted IoU."""

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(**safetensors.numpy.load(data))

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(vars(self))

    def scores(self, inputs: Floats) -> Floats:
        """The predicted IoU of each of (proposals, INPUT_COUNT) inputs, from 0 to 1."""
        nodes = np.tile(self.roots, (len(inputs), 1))
        starts = np.arange(0, inputs.size, inputs.shape[1])[:, None]
        while True:  # Flat `take` is far faster than indexing two axes.
            above = inputs.take(starts + self.feature.take(nodes)) > self.threshold.take(nodes)
            if np.array_equal(following := self.children.take(2 * nodes + above), nodes):
                return np.asarray(np.sqrt(self.value[nodes].sum(1).clip(0, 1)), np.float32)
            nodes = following


@dataclass(frozen=True, eq=False)
class OwnRanker:
    """A class's linear correction to the shared ranker. Few classes have one."""

    weight: Floats
    """(INPUT_COUNT + 2,): weights for the inputs and the shared score, then a bias."""

    @classmethod
    def load(cls, tensors: Tensors) -> Self | None:
        if "ranker.weight" not in tensors:
            return None
        return cls(take(tensors, "ranker.weight", INPUT_COUNT + 2))

    def tensors(self) -> Tensors:
        return {"ranker.weight": self.weight}

    def scores(self, inputs: Floats, shared: Floats) -> Floats:
        terms = np.column_stack([inputs, shared, np.ones_like(shared)])
        return np.asarray((shared + (terms * self.weight).sum(1)).clip(0, 1), np.float32)
