"""What the registry holds, as the routes, the command line and the client report it."""

from contextlib import suppress
from datetime import datetime
from functools import lru_cache

from everseg_cascade.classes.card import Card
from everseg_cascade.taggers import TAGGER_KINDS
from everseg_core.base_model import ImmutableModel
from everseg_registry.aliases import AliasList
from everseg_registry.errors import DamagedError
from everseg_registry.registry import Published, Registry
from everseg_registry.release import ClassEntry, Release


class ClassInfo(ClassEntry):
    card: Card


class TaggerInfo(ImmutableModel):
    """A tagger with its own classes, selected by `tagger=<kind>`."""

    kind: str
    version: int
    digest: str
    classes: list[str]


class ClassList(ImmutableModel):
    release: int
    classes: list[ClassInfo]
    taggers: list[TaggerInfo] = []


class ReleaseInfo(ImmutableModel):
    release: int
    parent: int | None
    time: datetime
    change: str
    note: str
    job: str | None
    """The training job that published it."""
    classes: int
    """The number of classes."""
    taggers: list[str] = []
    """The kinds of its taggers."""
    format: int = 1

    refiner: str | None = None
    """The refiner's name, if the release has one."""


class ReleaseList(ImmutableModel):
    releases: list[ReleaseInfo]
    """Oldest first; the last is the newest."""


class Change(ImmutableModel):
    """The outcome of a change."""

    release: int
    changed: bool
    """False if the newest release already matched the request."""
    change: str
    classes: list[ClassEntry]
    """The classes that were registered or set."""


def describe_change(published: Published) -> Change:
    release, changed = published.release, published.changed
    change = release.change if changed else "nothing"
    return Change(
        release=release.number, changed=changed, change=change, classes=list(published.classes)
    )


def list_classes(registry: Registry, release: Release) -> ClassList:
    registry.blobs.mirror(entry.digest for entry in release.classes)
    classes = [
        ClassInfo(**entry.model_dump(), card=registry.class_file(release, entry).card)
        for entry in release.classes
    ]
    taggers = [
        _tagger_info(registry, kind, digest, release.backbone.identity)
        for kind, digest in release.artifacts.taggers.items()
    ]
    return ClassList(release=release.number, classes=classes, taggers=taggers)


def describe(release: Release) -> ReleaseInfo:
    return ReleaseInfo(
        release=release.number,
        parent=release.parent,
        time=release.time,
        change=release.change,
        note=release.note,
        job=release.job,
        classes=len(release.classes),
        taggers=list(release.artifacts.taggers),
        format=release.format,
        refiner=release.artifacts.refiner.spec.name if release.artifacts.refiner else None,
    )


def list_releases(registry: Registry, last: int | None = None) -> ReleaseList:
    """List releases, skipping damaged ones so that a rollback target can still be found."""
    releases = []
    registry.latest()  # notices a restored backup
    for number in registry.history.numbers()[-(last or 0) :]:
        with suppress(DamagedError):
            releases.append(_described(registry, registry.history.rewinds, number))
    return ReleaseList(releases=releases)


@lru_cache(maxsize=20_000)
def _described(registry: Registry, rewinds: int, number: int) -> ReleaseInfo:
    """Describe a release. This is cached, since releases never change and S3 reads are costly."""
    return describe(registry.release(number))


@lru_cache(maxsize=16)
def _tagger_info(registry: Registry, kind: str, digest: str, identity: str) -> TaggerInfo:
    tagger = TAGGER_KINDS[kind].load(registry.blobs.path(digest).read_bytes(), identity)
    return TaggerInfo(kind=kind, version=tagger.version, digest=digest, classes=[*tagger.classes])


def list_aliases(registry: Registry) -> AliasList:
    return AliasList(aliases=[registry.aliases.get(name) for name in registry.aliases.names()])
