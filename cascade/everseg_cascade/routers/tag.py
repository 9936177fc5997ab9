"""The router of a class learned from tags: its best patches, and the image as a whole."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from everseg_cascade.features import Features, FeaturesGraph
from everseg_cascade.graphs import FLOAT, Value
from everseg_cascade.networks.backbone import NetworkSpec
from everseg_cascade.routers.template import cosines, on_lattice
from everseg_cascade.tensors import Tensors, take
from everseg_core.arrays import Floats, top_mean, unit

_PATCHES_A_VOTE = 32


def top_count(patches: int) -> int:
    """How many patches speak for an image. A share of them, so that any resolution will do."""
    return max(round(patches / _PATCHES_A_VOTE), 1)


def whitened_summary(features: Features) -> Floats:
    return features.reference.whiten(features.raw.summary.astype(np.float32))


@dataclass(frozen=True, eq=False)
class TagRouter:
    patch: Floats
    """(width,): a unit vector, for whitened patches."""
    summary: Floats
    """(width,): for the whitened class token. Its length is its weight beside the patches."""

    @classmethod
    def load(cls, tensors: Tensors, network: NetworkSpec) -> Self:
        patch = take(tensors, "router.patch", network.width)
        return cls(unit(patch), take(tensors, "router.summary", network.width))

    def tensors(self) -> Tensors:
        return {"router.patch": self.patch, "router.summary": self.summary}

    @classmethod
    def stack(cls, routers: Sequence[Self]) -> Callable[[Features], Floats]:
        patches = on_lattice(np.stack([router.patch for router in routers]))
        summaries = on_lattice(np.stack([unit(router.summary) for router in routers]))
        weights = np.array([np.linalg.norm(router.summary) for router in routers], np.float32)

        def outputs(features: Features) -> Floats:
            local = cosines(patches, on_lattice(features.whitened))
            whole = cosines(summaries, on_lattice(whitened_summary(features))[None])[:, 0]
            return top_mean(local, top_count(local.shape[1])) + weights * whole

        return outputs

    def evidence(self, features: Features) -> Floats:
        return features.whitened @ self.patch + whitened_summary(features) @ self.summary

    def graph(self, features: FeaturesGraph) -> Value:
        count = (features.tokens.length(0).astype(FLOAT) / float(_PATCHES_A_VOTE)).rounded()
        whole = features.reference.whiten_graph(features.summary.astype(FLOAT)) @ self.summary
        return (features.whitened @ self.patch).top_mean(count.op("Max", 1)) + whole.take(0)
