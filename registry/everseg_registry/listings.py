"""What the registry holds, as the routes, the command line and the client report it."""

from datetime import datetime

from everseg_cascade.card import Card, Frozen
from everseg_registry.registry import Registry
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
