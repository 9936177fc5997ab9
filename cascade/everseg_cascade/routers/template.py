"""The default router: how well an image's best patches match the class's template."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from everseg_cascade.features import LATTICE_SCALE, Features, on_lattice
from everseg_cascade.networks.backbone import NetworkSpec
from everseg_cascade.ops import Array, top_mean, unit
from everseg_cascade.tensors import Tensors, take
from everseg_core.arrays import Floats

TOP_PATCHES = 4


@dataclass(frozen=True, eq=False)
class TemplateTable:
    templates: Array
    """(routers, width), on the lattice."""

    def __call__(self, features: Features) -> Array:
        products = features.layout.lowest(self.templates @ features.lattice.mT)
        return top_mean(products, TOP_PATCHES) / LATTICE_SCALE**2


@dataclass(frozen=True, eq=False)
class TemplateRouter:
    TABLE_ROWS: ClassVar[int] = 512  # Their products stay in a core's cache.
    IS_EXACT: ClassVar[bool] = True

    template: Floats
    """(width,): a whitened unit vector."""

    @classmethod
    def load(cls, tensors: Tensors, network: NetworkSpec) -> Self:
        return cls(unit(take(tensors, "router.template", network.width)))

    @classmethod
    def table(cls, routers: Sequence[Self]) -> TemplateTable:
        return TemplateTable(on_lattice(np.stack([router.template for router in routers])))

    def evidence(self, features: Features) -> Floats:
        return np.asarray(features.whitened @ self.template)
