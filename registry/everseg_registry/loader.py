"""From a stored release to a cascade that answers."""

from everseg_cascade.cascade import Cascade
from everseg_cascade.classes.arbiter import Arbiter
from everseg_cascade.classes.claims import Member
from everseg_cascade.classes.taggers.kbk.file import KbkFile
from everseg_cascade.classes.taggers.kbk.tagger import KbkTagger
from everseg_cascade.networks.engine import Engine
from everseg_registry.registry import Registry
from everseg_registry.release import ARBITER_PREFIX, ClassEntry, Release

KBK_ARTIFACT = "kbk"


def read_kbk(registry: Registry, release: Release) -> KbkFile | None:
    if KBK_ARTIFACT not in release.artifacts:
        return None
    data = registry.blobs.path(release.artifacts[KBK_ARTIFACT]).read_bytes()
    return KbkFile.from_bytes(data, release.backbone.identity)


class Loader:
    """Loading a release costs only what differs from the one loaded before it."""

    def __init__(self, registry: Registry, engine: Engine) -> None:
        self.registry = registry
        self.engine = engine
        self._members: dict[ClassEntry, Member] = {}
        self._kbk: tuple[str | None, KbkTagger | None] = (None, None)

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
        kbk = self._kbk_tagger(release)
        self._members = members
        return Cascade(self.engine, release.number, list(members.values()), arbiters, kbk)

    def _kbk_tagger(self, release: Release) -> KbkTagger | None:
        digest, tagger = self._kbk
        if release.artifacts.get(KBK_ARTIFACT) != digest:
            file = read_kbk(self.registry, release)
            tagger = None if file is None else KbkTagger(file)
            self._kbk = (release.artifacts.get(KBK_ARTIFACT), tagger)
        return tagger

    def _member(self, release: Release, entry: ClassEntry) -> Member:
        file = self.registry.class_file(release, entry)
        return Member(entry.name, entry.id, entry.layer, entry.digest, file, file.router())
