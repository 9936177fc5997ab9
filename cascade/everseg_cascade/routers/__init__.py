"""Routers say whether a class is in an image. One module a kind."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Protocol, Self

import numpy as np

from everseg_cascade.calibration import Calibration
from everseg_cascade.features import Features, FeaturesGraph
from everseg_cascade.graphs import Value
from everseg_cascade.networks.backbone import NetworkSpec
from everseg_cascade.routers.linear import LinearRouter
from everseg_cascade.routers.prototype import PrototypeRouter
from everseg_cascade.routers.tag import TagRouter
from everseg_cascade.routers.template import TemplateRouter
from everseg_cascade.tensors import Tensors
from everseg_core.arrays import Floats


class Router(Protocol):
    @classmethod
    def load(cls, tensors: Tensors, network: NetworkSpec) -> Self:
        """From a class file's `router.*` tensors, refusing any that do not fit."""
        ...

    @classmethod
    def stack(cls, routers: Sequence[Self]) -> Callable[[Features], Floats]:
        """All routers as one function to (routers,). No output may depend on the other routers."""
        ...

    def evidence(self, features: Features) -> Floats:
        """(patches,): how much each patch speaks for the class, on the scale of the output."""
        ...

    def graph(self, features: FeaturesGraph) -> Value:
        """Its output."""
        ...


ROUTER_KINDS: dict[str, type[Router]] = {
    "template": TemplateRouter,
    "linear": LinearRouter,
    "tag": TagRouter,
    "kind": PrototypeRouter,
}


class RouterBank:
    """The routers of a release, run together."""

    def __init__(self, routers: Sequence[Router], calibrations: Sequence[Calibration]) -> None:
        by_kind = defaultdict(list)
        for index, router in enumerate(routers):
            by_kind[type(router)].append(index)
        self._stacks = [
            (np.array(indices), kind.stack([routers[index] for index in indices]))
            for kind, indices in by_kind.items()
        ]
        self._calibrations = calibrations

    def scores(self, features: Features) -> list[float]:
        outputs = np.zeros(len(self._calibrations), np.float32)
        for indices, stack in self._stacks:
            outputs[indices] = stack(features)
        # One at a time: a vectorised exp may round a value differently at another array position.
        return [c.score(o) for c, o in zip(self._calibrations, outputs.tolist(), strict=True)]
