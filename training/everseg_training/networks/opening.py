"""The networks that training runs on: those of a registry's newest release, or the defaults."""

from functools import cache, cached_property

from everseg_cascade.cascade import Cascade
from everseg_cascade.classes.card import Card
from everseg_cascade.classes.loaded import LoadedClass
from everseg_cascade.classes.rankers import SharedRanker
from everseg_cascade.networks.hardware import Hardware
from everseg_cascade.networks.refiner import Refiner
from everseg_core.errors import UnavailableError
from everseg_core.names import name_key
from everseg_registry.loader import Loader
from everseg_registry.snapshot import Snapshot
from everseg_training.features import cached_engine
from everseg_training.networks.prepare import prepare_backbone, prepare_refiner
from everseg_training.starter import RANKER, shipped_confidence


class Networks:
    """The networks for a run. It hides the registry, so a stage that takes this cannot write."""

    def __init__(self, snapshot: Snapshot, hardware: Hardware) -> None:
        self._registry, self._release = registry, release = snapshot.registry, snapshot.release
        self.confidence = release.artifacts.confidence if release else shipped_confidence()
        backbone = prepare_backbone() if release is None else registry.backbone(release)
        self.engine = cached_engine(backbone, hardware)
        self.refiner = cache(self._open_refiner)
        """Opens the refiner. Raises if the release has none."""

    @cached_property
    def live(self) -> Cascade | None:
        loader = Loader(self._registry, lambda _: self.engine)
        return loader.load(self._release) if self._release else None

    @property
    def live_members(self) -> list[LoadedClass]:
        return list(self.live.members) if self.live else []

    def rivals_of(self, card: Card) -> list[LoadedClass]:
        """The live classes that this card's class would compete with for pixels."""
        own = self._release and self._release.ids.get(name_key(card.name))
        return [
            m for m in self.live_members if m.layer == card.layer and m.has_head and m.id != own
        ]

    def refiner_if_any(self) -> Refiner | None:
        if self._release is not None:
            return self.refiner() if self._release.artifacts.refiner else None
        try:
            return self.refiner()
        except UnavailableError:  # as when a registry is created
            return None

    def refining(self) -> tuple[Refiner | None, SharedRanker]:
        return self.refiner_if_any(), self.ranker()

    def ranker(self) -> SharedRanker:
        entry = self._release and self._release.artifacts.refiner
        path = self._registry.blobs.path(entry.ranker) if entry else RANKER
        return SharedRanker.from_bytes(path.read_bytes())

    def _open_refiner(self) -> Refiner:
        files = (
            prepare_refiner() if self._release is None else self._registry.refiner(self._release)
        )
        return self.engine.open_refiner(files)
