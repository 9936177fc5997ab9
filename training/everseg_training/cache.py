"""The networks' outputs on disk, so that no image goes through one twice."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from everseg_cascade.networks.backbone import BackboneFiles, BackboneOutput, Runtime, graph_part
from everseg_cascade.networks.hardware import Hardware, Precision
from everseg_cascade.networks.refiner import Encoding, Refiner
from everseg_cascade.networks.refiner_files import RefinerFiles
from everseg_core.arrays import Bytes, Halves
from everseg_core.media.photo import Size, naming
from everseg_registry.feature_cache import FeatureCache
from everseg_training.folds import content_digest

_source: ContextVar[str | None] = ContextVar("source", default=None)
_PART_OF = "part-of-"


def part_folder(photo: str) -> str:
    """The name of a folder for crops of the photo with this digest."""
    return _PART_OF + photo


@contextmanager
def derived_from(photo: Path) -> Iterator[None]:
    """Tag this thread's cache entries with the photo, so that forgetting it evicts them."""
    whole = photo.parent.name.partition(_PART_OF)[2]
    token = _source.set(whole if len(whole) == 64 else content_digest(photo))
    try:
        with naming(photo):
            yield
    finally:
        _source.reset(token)


class CachedRuntime:
    """A runtime with a disk cache, keyed by input pixels so that crops are cached too."""

    def __init__(self, runtime: Runtime, backbone: BackboneFiles) -> None:
        self.uncached = runtime
        self.name, self.device, self.precision = runtime.name, runtime.device, runtime.precision
        self.concurrency, self.run_adapted = runtime.concurrency, runtime.run_adapted
        # Key by the graph's digest, since another export of the same weights may round differently.
        part = graph_part(Precision(self.precision)) if self.name == "onnx" else "weights"
        self._prefix = f"{backbone.digest(part)}/{self.name}/{self.device}/{self.precision}"
        self._cache = FeatureCache()

    def run(self, pixels: Bytes) -> list[BackboneOutput]:
        def compute(image: Bytes) -> dict[str, Halves]:
            return vars(self.uncached.run(image[None])[0])

        return [BackboneOutput(**_cached(self._cache, self._prefix, i, compute)) for i in pixels]

    def warm_up(self, sizes: Sequence[Size]) -> None:
        self.uncached.warm_up(sizes)


class CachedRefiner(Refiner):
    def __init__(self, files: RefinerFiles, hardware: Hardware) -> None:
        super().__init__(files, hardware)
        self._prefix = f"{files.digests[self.encoder]}/{hardware.device}"
        self._cache = FeatureCache()

    def encode(self, pixels: Bytes) -> Encoding:
        return _cached(self._cache, self._prefix, pixels, super().encode)


def _cached(
    cache: FeatureCache, prefix: str, image: Bytes, compute: Callable[[Bytes], dict[str, Halves]]
) -> dict[str, Halves]:
    key = f"{prefix}/{image.shape}/{hashlib.sha256(image.tobytes()).hexdigest()}"
    if (arrays := cache.get(key)) is None:
        arrays = compute(image)
        cache.put(key, arrays, _source.get())
    return arrays
