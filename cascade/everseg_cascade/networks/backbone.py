"""The frozen backbone: what it is, where its files are, and what it computes."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, Field

from everseg_cascade.networks.adapter import Adapter
from everseg_cascade.networks.geometry import Geometry
from everseg_cascade.networks.hardware import Precision
from everseg_cascade.networks.reference import Reference
from everseg_core.arrays import Bytes, Halves
from everseg_core.media.photo import Size

MAX_ERROR = 0.1
"""The highest `feature_error` accepted. dinov2-small has about 0.06 in int8."""
MERGED_GRAPH = "graph-merged"
"""The part that holds the int8 graph with token merging: faster, but not exact."""


class NetworkSpec(BaseModel):
    """Enough to build the network again from its weights."""

    model_config = ConfigDict(frozen=True)

    name: str
    digest: str
    """A hash of the weights and the input normalisation."""
    architecture: str
    options: dict[str, Any]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    stride: int
    fixed_size: Size | None
    width: int
    middle_width: int
    faster_graphs: tuple[Precision, ...] = ()
    """The precisions whose graphs agreed with fp32 when the backbone was exported."""
    has_merged_graph: bool = Field(default=False, exclude_if=lambda has: not has)
    """Omitted from the JSON when false, as in every release of format 1."""
    has_probe: bool = Field(default=False, exclude_if=lambda has: not has)
    """Whether the part `probe` exists: a test image, and its fp32 features from a CPU."""
    export_version: int = 1

    @property
    def geometry(self) -> Geometry:
        return Geometry(self.stride, self.fixed_size)


@dataclass(frozen=True)
class BackboneFiles:
    """A backbone on disk: its graphs (ONNX), its weights and its reference (safetensors)."""

    network: NetworkSpec
    identity: str
    path: Callable[[str], Path]
    """Returns a part's path on demand, so that unused parts are never fetched or checked."""
    digest: Callable[[str], str]
    """The SHA-256 of one of the parts."""

    @property
    def parts(self) -> tuple[str, ...]:
        graphs = map(graph_part, (Precision.FP32, *self.network.faster_graphs))
        merged = [MERGED_GRAPH] if self.network.has_merged_graph else []
        probe = ["probe"] if self.network.has_probe else []
        return (*graphs, *merged, *probe, "weights", "reference")

    def merged(self) -> "BackboneFiles":
        """These files, with the merged graph in place of the int8 graph."""

        def swapped(part: str) -> str:
            return MERGED_GRAPH if part == graph_part(Precision.INT8) else part

        return replace(
            self,
            path=lambda part: self.path(swapped(part)),
            digest=lambda part: self.digest(swapped(part)),
        )

    def reference(self) -> Reference:
        return Reference.from_bytes(self.path("reference").read_bytes())

    def probe(self) -> "Probe":
        if self.network.has_probe:
            return Probe(**safetensors.numpy.load_file(self.path("probe")))
        width, height = self.network.geometry.input_size(Size(4, 3))
        return Probe(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


@dataclass(frozen=True)
class Probe:
    """A test image for checking a device."""

    pixels: Bytes
    patches: Halves | None = None
    """The expected features, from a CPU in fp32. If None, a device's need only be finite."""

    def fault_in(self, patches: Halves) -> str | None:
        if not np.isfinite(patches).all():
            return "overflows"
        if self.patches is not None and (error := feature_error(patches, self.patches)) > MAX_ERROR:
            return f"is off by {error:.0%}"
        return None


def graph_part(precision: Precision) -> str:
    return "graph" if precision is Precision.FP32 else f"graph-{precision}"


def identity_of(network: NetworkSpec, reference: Reference) -> str:
    """The hash that a class file must match. It ignores ONNX bytes, resolution and precision."""
    digest = hashlib.sha256(network.digest.encode())
    digest.update(reference.mean.tobytes())
    digest.update(reference.covariance.tobytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class BackboneOutput:
    """One image through the backbone. Half precision, so that a cached copy is exact."""

    patches: Halves
    """(rows, columns, width), from the last layer."""
    middle: Halves
    """(rows, columns, middle width), from a middle layer."""
    summary: Halves
    """(width,): the class token, or the mean patch where there is none."""


class Runtime(Protocol):
    """Runs the backbone. Implementations are safe to call from several threads."""

    @property
    def name(self) -> str: ...

    @property
    def device(self) -> str: ...

    @property
    def precision(self) -> str: ...

    @property
    def concurrency(self) -> int:
        """The number of concurrent callers needed to keep the runtime busy."""
        ...

    def run(self, pixels: Bytes) -> list[BackboneOutput]:
        """Compute each image's features. `pixels` is (batch, height, width, 3), RGB."""
        ...

    def run_adapted(self, pixels: Bytes, adapter: Adapter) -> BackboneOutput:
        """Compute one image's features with `adapter` applied. `pixels` is (height, width, 3)."""
        ...

    def warm_up(self, sizes: Sequence[Size]) -> None:
        """Pay the first pass's costs now. `sizes` are the likely inputs, the likeliest first."""
        ...


def feature_error(patches: Halves, exact: Halves) -> float:
    """The error in one image's patches, relative to how much they differ from one another."""
    truth = exact.astype(np.float32)
    return float(np.linalg.norm(patches - truth) / np.linalg.norm(truth - truth.mean((0, 1))))
