"""Checking that every release of a registry can still be served."""

from everseg_core.base_model import ImmutableModel
from everseg_core.errors import NotFoundError
from everseg_registry.blobs import Blobs
from everseg_registry.errors import DamagedError
from everseg_registry.registry import Registry
from everseg_registry.release import Release


class Verification(ImmutableModel):
    ok: bool
    releases: int
    blobs: int
    examples: int = 0
    """The number of example photos."""
    faults: list[str]


def verify(registry: Registry) -> Verification:
    """Read every release and alias, and hash every blob that a release names, and every example."""
    latest = max(registry.history.numbers())
    roles: dict[str, str] = {}
    faults = []
    child: Release | None = None
    for number in range(latest, 0, -1):
        try:
            release = registry.release(number)
        except (DamagedError, NotFoundError) as error:
            faults.append(str(error))
            continue
        if child and child.parent == number and child.parent_digest not in {None, release.digest}:
            faults.append(
                f"release {number} is not the parent that release {child.number} recorded"
            )
        for digest, role in (release.network_blobs | release.class_blobs).items():
            roles.setdefault(digest, f"{role}, last used in release {number}")
        child = release
    faults += Blobs(registry.store).faults(roles, afresh=True)
    for name in registry.aliases.names():
        try:
            registry.release(name)
        except (DamagedError, NotFoundError) as error:
            faults.append(f"alias {name}: {error}")
    photos, damaged = registry.example_store.faults()
    faults += damaged
    return Verification(
        ok=not faults, releases=latest, blobs=len(roles), examples=photos, faults=faults
    )
