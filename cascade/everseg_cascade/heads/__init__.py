"""Heads say where a class is. Each kind has its own module."""

from typing import Protocol, Self

from everseg_cascade.features import Features
from everseg_cascade.heads.adapter import AdapterHead
from everseg_cascade.heads.anomaly import AnomalyHead
from everseg_cascade.heads.aspp import AsppHead
from everseg_cascade.heads.conv import ConvHead
from everseg_cascade.heads.pixel import PixelHead
from everseg_cascade.heads.ridge import RidgeHead
from everseg_cascade.networks.backbone import NetworkSpec
from everseg_cascade.ops import Array
from everseg_cascade.tensors import Tensors


class PatchHead(Protocol):
    @classmethod
    def load(cls, tensors: Tensors, network: NetworkSpec) -> Self:
        """Load a class file's `head.*` tensors. Raises `ClassFileError` if any does not fit."""
        ...

    @property
    def nbytes(self) -> int: ...

    def logits(self, features: Features) -> Array:
        """(patches,), for one photo. The class claims a patch above zero."""
        ...


Head = PatchHead | PixelHead
HEAD_KINDS: dict[str, type[Head]] = {
    "ridge": RidgeHead,
    "conv": ConvHead,
    "aspp": AsppHead,
    "pixel": PixelHead,
    "adapter": AdapterHead,
    "anomaly": AnomalyHead,
}
