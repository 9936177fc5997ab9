"""Backbone features on disk, so that no image goes through the backbone twice."""

import hashlib
import os
from collections.abc import Sequence

import diskcache
import safetensors.numpy

from everseg_cascade.arrays import Bytes
from everseg_cascade.errors import ParameterError
from everseg_cascade.images.photo import Size
from everseg_cascade.networks.backbone import BackboneFiles, BackboneOutput, Runtime, graph_part
from everseg_cascade.networks.hardware import Precision
from everseg_registry.local_cache import cache_folder

DEFAULT_CACHE_GB = 10


class CachedRuntime:
    """A runtime that remembers. Keyed by the very pixels, so crops and flips are cached too."""

    def __init__(self, runtime: Runtime, backbone: BackboneFiles) -> None:
        self._runtime = runtime
        self.name, self.device, self.precision = runtime.name, runtime.device, runtime.precision
        self.concurrency = runtime.concurrency
        # By the very graph, since another export of the same weights may round otherwise.
        part = graph_part(Precision(self.precision)) if self.name == "onnx" else "weights"
        self._prefix = f"{backbone.digest(part)}/{self.name}/{self.device}/{self.precision}"
        try:
            gigabytes = float(os.environ.get("EVERSEG_CACHE_GB", DEFAULT_CACHE_GB))
        except ValueError as error:
            raise ParameterError(f"EVERSEG_CACHE_GB must be a number: {error}") from error
        self._cache = diskcache.Cache(
            cache_folder() / "features",
            size_limit=int(gigabytes * 1e9),
            eviction_policy="least-recently-used",
        )

    def run(self, pixels: Bytes) -> list[BackboneOutput]:
        return [self._features(image) for image in pixels]

    def warm_up(self, sizes: Sequence[Size]) -> None:
        self._runtime.warm_up(sizes)

    def _features(self, image: Bytes) -> BackboneOutput:
        key = f"{self._prefix}/{image.shape}/{hashlib.sha256(image.tobytes()).hexdigest()}"
        if stored := self._cache.get(key, retry=True):
            try:
                return BackboneOutput(**safetensors.numpy.load(stored))
            except safetensors.SafetensorError:
                pass  # cut short by a power loss: compute it again
        [features] = self._runtime.run(image[None])
        self._cache.set(key, safetensors.numpy.save(vars(features)), retry=True)
        return features
