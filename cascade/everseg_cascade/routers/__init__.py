"""Routers say whether a class is in an image. Each kind has its own module."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from everseg_cascade.calibration import Calibration, calibrated
from everseg_cascade.features import Features
from everseg_cascade.networks.backbone import NetworkSpec
from everseg_cascade.ops import Array, namespace
from everseg_cascade.routers.linear import LinearRouter
from everseg_cascade.routers.prototype import PrototypeRouter
from everseg_cascade.routers.tag import TagRouter
from everseg_cascade.routers.template import TemplateRouter
from everseg_cascade.tensors import Tensors
from everseg_core.arrays import Floats

RouterTable = Callable[[Features], Array]
"""A dataclass of arrays with a row a router. It gives their outputs, (..., routers)."""


class Router(Protocol):
    TABLE_ROWS: ClassVar[int]
    """The most routers in one table, which bounds the memory of its products."""
    IS_EXACT: ClassVar[bool]
    """Whether a router's output is bit-identical whatever else is in the table."""

    @classmethod
    def load(cls, tensors: Tensors, network: NetworkSpec) -> Self:
        """Load a class file's `router.*` tensors. Raises `ClassFileError` if any does not fit."""
        ...

    @classmethod
    def table(cls, routers: Sequence[Self]) -> RouterTable: ...

    def evidence(self, features: Features) -> Floats:
        """(patches,): each patch's evidence for the class, on the scale of the router's output."""
        ...


ROUTER_KINDS: dict[str, type[Router]] = {
    "template": TemplateRouter,
    "linear": LinearRouter,
    "tag": TagRouter,
    "kind": PrototypeRouter,
}


@dataclass(frozen=True, eq=False)
class RouterBank:
    """The routers of a release, run together."""

    tables: tuple[RouterTable, ...]
    order: Array
    """The index of each router's output in the tables' joined outputs."""
    centre: Array
    slope: Array

    @classmethod
    def of(
        cls, routers: Sequence[Router], calibrations: Sequence[Calibration], *, exact: bool
    ) -> Self:
        """Group the routers into tables. If `exact`, no score depends on the other routers."""
        by_kind = defaultdict(list)
        for index, router in enumerate(routers):
            by_kind[type(router)].append(index)
        tables = []
        for kind, indices in by_kind.items():
            step = kind.TABLE_ROWS if kind.IS_EXACT or not exact else 1
            for start in range(0, len(indices), step):
                tables.append(kind.table([routers[i] for i in indices[start : start + step]]))
        order = np.argsort([index for indices in by_kind.values() for index in indices])
        centre, slope = (
            [getattr(one, name) for one in calibrations] for name in ("centre", "slope")
        )
        return cls(tuple(tables), order, np.array(centre), np.array(slope))

    def scores(self, features: Features, each: Callable[..., Iterable[Any]] = map) -> Array:
        """(..., routers): scores from 0 to 1. `each` maps a function over the tables."""
        if not self.tables:
            return self.centre
        outputs = list(each(lambda table: table(features), self.tables))
        joined = namespace(outputs[0]).concat(outputs, axis=-1)
        return calibrated(joined[..., self.order], self.centre, self.slope)
