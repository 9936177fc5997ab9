"""The default router: how well an image's best patches match the class's template."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from everseg_cascade.features import Features, FeaturesGraph
from everseg_cascade.graphs import Value
from everseg_cascade.networks.backbone import NetworkSpec
from everseg_cascade.tensors import Tensors, take
from everseg_core.arrays import Floats, top_mean, unit
from everseg_core.parallel import map_ahead

TOP_PATCHES = 4

# Unit vectors scaled by this and rounded have dot products under 2**24, which float32 sums exactly
# in any order. So a score is the same to the bit however many routers share the matrix product.
_SCALE = 4000
_CHUNK, _THREADS = 512, 2
"""The products of so many templates stay in a core's cache."""


def on_lattice(unit_vectors: Floats) -> Floats:
    return np.asarray(np.rint(unit_vectors * np.float32(_SCALE)), np.float32)


def cosines(templates: Floats, patches: Floats) -> Floats:
    """Exact (templates, patches) cosines of two sets of vectors on the lattice."""
    return np.asarray(templates @ patches.T / np.float32(_SCALE**2), np.float32)


def _best_products(templates: Floats, patches: Floats) -> Floats:
    """(templates, TOP_PATCHES). For so few, taking the highest again beats a partition fivefold."""
    products, rows, best = templates @ patches.T, np.arange(len(templates)), []
    for _ in range(min(TOP_PATCHES, len(patches))):
        at = rows, products.argmax(1)
        best.append(products[at])
        products[at] = -np.inf
    return np.stack(best, 1)


@dataclass(frozen=True, eq=False)
class TemplateRouter:
    template: Floats
    """(width,): a whitened unit vector."""

    @classmethod
    def load(cls, tensors: Tensors, network: NetworkSpec) -> Self:
        return cls(unit(take(tensors, "router.template", network.width)))

    @classmethod
    def stack(cls, routers: Sequence[Self]) -> Callable[[Features], Floats]:
        templates = on_lattice(np.stack([router.template for router in routers]))
        chunks = np.split(templates, range(_CHUNK, len(templates), _CHUNK))

        def outputs(features: Features) -> Floats:
            best = partial(_best_products, patches=on_lattice(features.whitened))
            found = map_ahead(best, chunks, _THREADS) if len(chunks) > 1 else map(best, chunks)
            return top_mean(np.vstack(list(found)) / np.float32(_SCALE**2), TOP_PATCHES)

        return outputs

    def evidence(self, features: Features) -> Floats:
        return features.whitened @ self.template

    def graph(self, features: FeaturesGraph) -> Value:
        return (features.whitened @ self.template).top_mean(TOP_PATCHES)
