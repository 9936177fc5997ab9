"""The networks that training runs on: those of a registry's newest release, or the defaults."""

from functools import cache

from everseg_cascade.classes.rankers import SharedRanker
from everseg_cascade.errors import UnavailableError
from everseg_cascade.networks.hardware import Hardware
from everseg_cascade.networks.refiner import Refiner
from everseg_registry.feature_cache import FeatureCache
from everseg_registry.registry import Registry
from everseg_training.features import cached_engine
from everseg_training.networks.prepare import prepare_backbone, prepare_refiner
from everseg_training.starter import RANKER


class Networks:
    def __init__(self, registry: Registry, hardware: Hardware) -> None:
        self._registry = registry
        self.release = release = registry.release() if registry.exists() else None
        FeatureCache().forget(registry.example_store.forgotten() if release else ())
        backbone = prepare_backbone() if release is None else registry.backbone(release)
        self.engine = cached_engine(backbone, hardware)
        self.refiner = cache(self._open_refiner)
        """Refuses where the release has none."""

    def refiner_if_any(self) -> Refiner | None:
        if self.release is not None:
            return self.refiner() if self.release.artifacts.refiner else None
        try:
            return self.refiner()
        except UnavailableError:  # as when a registry is created
            return None

    def ranker(self) -> SharedRanker:
        entry = self.release and self.release.artifacts.refiner
        path = self._registry.blobs.path(entry.ranker) if entry else RANKER
        return SharedRanker.from_bytes(path.read_bytes())

    def _open_refiner(self) -> Refiner:
        files = prepare_refiner() if self.release is None else self._registry.refiner(self.release)
        return self.engine.open_refiner(files)
