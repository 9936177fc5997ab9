"""What the registry holds, as the routes, the command line and the client report it."""

from datetime import datetime

from everseg_cascade.card import Card, Frozen
from everseg_registry.registry import Published, Registry
from everseg_registry.release import ClassEntry, Release


class ClassInfo(ClassEntry):
    card: Card


class ClassList(Frozen):
    release: int
    classes: list[ClassInfo]


class ReleaseInfo(Frozen):
    release: int
    parent: int | None
    time: datetime
    change: str
    note: str
    classes: int
    """How many."""


class ReleaseList(Frozen):
    releases: list[ReleaseInfo]
    """Oldest first; the last is live."""


class Change(Frozen):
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
        classes=len(release.classes),
    )


def list_releases(registry: Registry, last: int | None = None) -> ReleaseList:
    numbers = registry.numbers()[-(last or 0) :]
    return ReleaseList(releases=[describe(registry.release(number)) for number in numbers])
