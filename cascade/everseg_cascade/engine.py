"""The part of the cascade that no release changes: decoding and the backbone."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace

from PIL import Image

from everseg_cascade.features import Features
from everseg_cascade.heads.cache import HeadCache
from everseg_cascade.networks.backbone import BackboneFiles, NetworkSpec, Runtime
from everseg_cascade.networks.hardware import Device, Hardware, Precision
from everseg_cascade.networks.reference import Reference
from everseg_cascade.networks.refiner import Refiner
from everseg_cascade.networks.refiner_files import RefinerFiles
from everseg_cascade.networks.runtimes import open_runtime
from everseg_core.media.photo import Photo, Size
from everseg_core.options import DEFAULT_PATCHES, HIGH_DETAIL_PATCHES

_COMMON_ASPECTS = [Size(4, 3), Size(3, 2), Size(16, 9), Size(3, 4), Size(2, 3), Size(1, 1)]


@dataclass(frozen=True, eq=False)
class Engine:
    """What all releases of a registry share."""

    network: NetworkSpec
    identity: str
    reference: Reference
    runtime: Runtime
    """Of the exact graph, which classes learn from."""
    merged: Runtime | None = None
    """Of the merged graph, where the backbone has one for this hardware."""
    threads: int | None = None
    refiner_kind: type[Refiner] = Refiner
    heads: HeadCache = field(default_factory=HeadCache)
    stage: Callable[[str], AbstractContextManager[object]] = nullcontext
    """Wraps each named stage, to time it."""

    @classmethod
    def open(cls, backbone: BackboneFiles, hardware: Hardware) -> "Engine":
        runtime = open_runtime(backbone, hardware)
        merges = backbone.network.has_merged_graph and runtime.precision == Precision.INT8
        merged = (
            open_runtime(backbone.merged(), replace(hardware, precision=Precision.INT8))
            if merges
            else None
        )
        reference = backbone.reference()
        return cls(
            backbone.network, backbone.identity, reference, runtime, merged, hardware.threads
        )

    def open_refiner(self, files: RefinerFiles) -> Refiner:
        """On the device, and at the precision, that the backbone got."""
        device, precision = Device(self.runtime.device), Precision(self.runtime.precision)
        return self.refiner_kind(files, Hardware(device, precision, threads=self.threads))

    def serving(self, patches: int = DEFAULT_PATCHES) -> Runtime:
        """What answers at this resolution. Whoever asks for more detail gets every patch."""
        return self.merged if self.merged and patches <= DEFAULT_PATCHES else self.runtime

    def encode(self, photo: Photo, patches: int, *, exact: bool = False) -> Features:
        """The features that answers are made from, or the `exact` ones."""
        runtime = self.runtime if exact else self.serving(patches)
        with self.stage("decode"):
            pixels = self.network.geometry.decode(photo, patches)
        with self.stage("backbone"):
            [raw] = runtime.run(pixels[None])
        return Features(raw, self.reference, photo)

    def encode_image(self, patches: int, image: Image.Image) -> Features:
        """As `encode`, for a crop."""
        [raw] = self.serving(patches).run(self.network.geometry.resize(image, patches)[None])
        return Features(raw, self.reference)

    def finer(self, features: Features) -> Features:
        """The same photo at high detail. Features that have no photo stand in for it."""
        if features.finer is None and features.photo is not None:
            features.finer = self.encode(features.photo, HIGH_DETAIL_PATCHES)
        return features.finer or features

    def warm_up(self) -> None:
        """Pay the costs of a first request before one comes."""
        self.reference.whiten(self.reference.mean)
        sizes = dict.fromkeys(map(self.network.geometry.input_size, _COMMON_ASPECTS))
        self.serving().warm_up(list(sizes))
