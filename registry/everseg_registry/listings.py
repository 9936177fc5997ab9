"""What the registry holds, as the routes, the command line and the client report it."""

from contextlib import suppress
from datetime import datetime
from functools import lru_cache

from everseg_cascade.base_model import ImmutableModel
from everseg_cascade.classes.card import Card
from everseg_registry.errors import DamagedError
from everseg_registry.registry import Published, Registry
from everseg_registry.release import ClassEntry, Release


class ClassInfo(ClassEntry):
    card: Card


class ClassList(ImmutableModel):
    release: int
    classes: list[ClassInfo]


class ReleaseInfo(ImmutableModel):
    release: int
    parent: int | None
    time: datetime
    change: str
    note: str
    job: str | None
    """The training job that published it."""
    classes: int
    """How many."""


class ReleaseList(ImmutableModel):
    releases: list[ReleaseInfo]
    """Oldest first; the last is live."""


class Change(ImmutableModel):
    """The outcome of registering, removing or rolling back."""

    release: int
    changed: bool
    """False where the live release already was what was asked for."""
    change: str
    classes: list[ClassEntry]
    """The classes that were registered."""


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
    return ClassList(release=release.number, classes=classes)


def describe(release: Release) -> ReleaseInfo:
    return ReleaseInfo(
        release=release.number,
        parent=release.parent,
        time=release.time,
        change=release.change,
        note=release.note,
        job=release.job,
        classes=len(release.classes),
    )


def list_releases(registry: Registry, last: int | None = None) -> ReleaseList:
    """A release that cannot be read is left out, so that the way back can still be found."""
    releases = []
    for number in registry.numbers()[-(last or 0) :]:
        with suppress(DamagedError):
            releases.append(_described(registry, number))
    return ReleaseList(releases=releases)


@lru_cache(maxsize=20_000)
def _described(registry: Registry, number: int) -> ReleaseInfo:
    """Releases never change, and on S3 each costs a request."""
    return describe(registry.release(number))
