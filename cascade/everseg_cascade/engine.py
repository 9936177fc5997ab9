"""The part of the cascade that no release changes: decoding and the backbone."""

from dataclasses import dataclass, field, replace

from PIL import Image

from everseg_cascade.features import Features
from everseg_cascade.heads.cache import HeadCache
from everseg_cascade.networks.backbone import BackboneFiles, NetworkSpec, Runtime
from everseg_cascade.networks.hardware import Device, Hardware, Precision, RuntimeKind
from everseg_cascade.networks.reference import Reference
from everseg_cascade.networks.refiner import Refiner
from everseg_cascade.networks.refiner_files import RefinerFiles
from everseg_cascade.networks.runtimes import open_runtime
from everseg_core.arrays import Bytes
from everseg_core.media.photo import Photo, Size
from everseg_core.options import DEFAULT_PATCHES

_COMMON_ASPECTS = [Size(4, 3), Size(3, 2), Size(16, 9), Size(3, 4), Size(2, 3), Size(1, 1)]


@dataclass(frozen=True, eq=False)
class Engine:
    """What all releases of a registry share."""

    files: BackboneFiles
    reference: Reference
    runtime: Runtime
    """Runs the exact graph, which classes learn from."""
    merged: Runtime | None = None
    """Runs the token-merging graph, if the backbone has one for this hardware."""
    threads: int | None = None
    refiner_kind: type[Refiner] = Refiner
    heads: HeadCache = field(default_factory=HeadCache)
    on_device: bool = False
    """Whether the patch stage runs on the GPU, beside the torch backbone."""

    @classmethod
    def open(cls, backbone: BackboneFiles, hardware: Hardware) -> "Engine":
        runtime = open_runtime(backbone, hardware)
        merges = backbone.network.has_merged_graph and runtime.precision == Precision.INT8
        merged = (
            open_runtime(backbone.merged(), replace(hardware, precision=Precision.INT8))
            if merges
            else None
        )
        parts = backbone, backbone.reference(), runtime, merged
        on_device = runtime.name == RuntimeKind.TORCH and runtime.device == Device.CUDA
        return cls(*parts, hardware.threads, on_device=on_device)

    @property
    def network(self) -> NetworkSpec:
        return self.files.network

    @property
    def identity(self) -> str:
        return self.files.identity

    def open_refiner(self, files: RefinerFiles) -> Refiner:
        """Open the refiner on the backbone's device and at its precision."""
        device, precision = Device(self.runtime.device), Precision(self.runtime.precision)
        hardware = Hardware(device, precision, threads=self.threads)
        if self.on_device or (self.runtime.name, device) == (RuntimeKind.TORCH, Device.CUDA):
            from everseg_cascade.networks.torch_runtime.refiner import TorchRefiner

            return TorchRefiner(files, hardware)
        return self.refiner_kind(files, hardware)

    def serving(self, patches: int = DEFAULT_PATCHES) -> Runtime:
        """The runtime for this many patches. Above the default, patches are never merged."""
        return self.merged if self.merged and patches <= DEFAULT_PATCHES else self.runtime

    def encode(self, photo: Photo, patches: int, *, exact: bool = False) -> Features:
        """A photo's features as they are served, or from the unmerged graph if `exact`."""
        runtime = self.runtime if exact else self.serving(patches)
        return self.features_of(self.network.geometry.decode(photo, patches), runtime)

    def encode_image(self, patches: int, image: Image.Image) -> Features:
        """`encode` for a decoded image, such as a crop."""
        return self.features_of(self.network.geometry.resize(image, patches), self.serving(patches))

    def features_of(self, pixels: Bytes, runtime: Runtime) -> Features:
        [raw] = runtime.run(pixels[None])
        return Features.of(raw, self.reference)

    def warm_up(self) -> None:
        """Pay the costs of a first request before one comes."""
        self.reference.whiten(self.reference.mean)
        sizes = dict.fromkeys(map(self.network.geometry.input_size, _COMMON_ASPECTS))
        self.serving().warm_up(list(sizes))
