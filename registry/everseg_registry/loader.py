"""Loading a stored release as a `Cascade`."""

from collections.abc import Callable
from typing import TypeVar
from weakref import WeakValueDictionary

from everseg_cascade.cascade import Cascade
from everseg_cascade.classes.arbiter import Arbiter, row_order
from everseg_cascade.classes.loaded import LoadedClass
from everseg_cascade.classes.rankers import SharedRanker
from everseg_cascade.engine import Engine
from everseg_cascade.networks.backbone import BackboneFiles
from everseg_cascade.networks.refiner import Refiner
from everseg_cascade.taggers import TAGGER_KINDS, Tagger
from everseg_registry.registry import Registry
from everseg_registry.release import ClassEntry, Release

K = TypeVar("K")
V = TypeVar("V")

OpenEngine = Callable[[BackboneFiles], Engine]


class Loader:
    """Loads each release with its own graphs, sharing parts with the cascades still in use.

    Threads may load at once, and none waits for another's downloads.
    """

    def __init__(self, registry: Registry, open_engine: OpenEngine) -> None:
        self._registry = registry
        self._open_engine = open_engine
        self._engines: WeakValueDictionary[str, Engine] = WeakValueDictionary()
        self._members: WeakValueDictionary[ClassEntry, LoadedClass] = WeakValueDictionary()
        self._refiners: WeakValueDictionary[str, Refiner] = WeakValueDictionary()
        self._taggers: WeakValueDictionary[str, Tagger] = WeakValueDictionary()

    def load(self, release: Release) -> Cascade:
        """Load a release. Raise `DamagedError` if a class or an artifact is damaged."""
        self._registry.blobs.mirror(release.class_blobs)
        members = [self._member(release, entry) for entry in release.classes]
        artifacts, arbiters = release.artifacts, {}
        for layer, entry in artifacts.arbiters.items():
            ids = entry.classes or row_order({m.id: m.file for m in members if m.layer == layer})
            arbiters[layer] = Arbiter.from_bytes(self._read(entry.digest), ids)
        taggers = {kind: self._tagger(release, kind) for kind in artifacts.taggers}
        engine = self._engine(release)
        refiner = ranker = None
        if artifacts.refiner is not None:
            files = self._registry.refiner(release)
            key = f"{engine.runtime.precision}/{files.digests}"
            refiner = _shared(self._refiners, key, lambda: engine.open_refiner(files))
            ranker = SharedRanker.from_bytes(self._read(artifacts.refiner.ranker))
        return Cascade(
            engine,
            release.number,
            members,
            arbiters,
            artifacts.confidence,
            taggers,
            refiner,
            ranker,
        )

    def _engine(self, release: Release) -> Engine:
        key, files = release.backbone.model_dump_json(), self._registry.backbone(release)
        return _shared(self._engines, key, lambda: self._open_engine(files))

    def _member(self, release: Release, entry: ClassEntry) -> LoadedClass:
        def load() -> LoadedClass:
            file = self._registry.class_file(release, entry)
            settings = entry.model_dump(exclude={"version"})
            return LoadedClass(**settings, file=file, router=file.router())

        return _shared(self._members, entry, load)

    def _tagger(self, release: Release, kind: str) -> Tagger:
        digest, identity = release.artifacts.taggers[kind], release.backbone.identity
        return _shared(
            self._taggers, digest, lambda: TAGGER_KINDS[kind].load(self._read(digest), identity)
        )

    def _read(self, digest: str) -> bytes:
        return self._registry.blobs.path(digest).read_bytes()


def _shared(in_use: WeakValueDictionary[K, V], key: K, load: Callable[[], V]) -> V:
    if (value := in_use.get(key)) is None:
        value = in_use.setdefault(key, load())
    return value
