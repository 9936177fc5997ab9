"""From a stored release to a cascade that answers."""

from everseg_cascade.arbiter import Arbiter
from everseg_cascade.cascade import Cascade
from everseg_cascade.claims import Member
from everseg_cascade.engine import Engine
from everseg_registry.registry import Registry
from everseg_registry.release import ARBITER_PREFIX, ClassEntry, Release


class Loader:
    """Loading a release costs only what differs from the one loaded before it."""

    def __init__(self, registry: Registry, engine: Engine) -> None:
        self.registry = registry
        self.engine = engine
        self._members: dict[ClassEntry, Member] = {}

    def load(self, release: Release) -> Cascade:
        """Raises `DamagedError` unless every class and artifact is whole."""
        known = self._members
        members = {e: known.get(e) or self._member(release, e) for e in release.classes}
        arbiters = {
            name.removeprefix(ARBITER_PREFIX): Arbiter.from_bytes(
                self.registry.blobs.path(digest).read_bytes()
            )
            for name, digest in release.artifacts.items()
            if name.startswith(ARBITER_PREFIX)
        }
        self._members = members
        return Cascade(self.engine, release.number, list(members.values()), arbiters)

    def _member(self, release: Release, entry: ClassEntry) -> Member:
        file = self.registry.class_file(release, entry)
        return Member(entry.name, entry.id, entry.layer, entry.digest, file, file.router())
