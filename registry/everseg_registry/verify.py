"""Checking that every release of a registry can still be served."""

from everseg_cascade.base_model import ImmutableModel
from everseg_cascade.errors import NotFoundError
from everseg_registry.blobs import Blobs
from everseg_registry.errors import DamagedError
from everseg_registry.registry import Registry
from everseg_registry.release import Release


class Verification(ImmutableModel):
    ok: bool
    releases: int
    blobs: int
    faults: list[str]


def verify(registry: Registry) -> Verification:
    """Read every release, and hash every blob that one names."""
    blobs, latest = Blobs(registry.store), max(registry.numbers())
    seen: set[str] = set()
    faults = []
    for number in range(latest, 0, -1):
        try:
            release = registry.release(number)
        except (DamagedError, NotFoundError) as error:
            faults.append(str(error))
            continue
        for digest, role in _roles(release).items():
            if digest not in seen:
                seen.add(digest)
                try:
                    blobs.check(digest)
                except DamagedError as error:
                    faults.append(f"{error}: {role}, last used in release {number}")
    return Verification(ok=not faults, releases=latest, blobs=len(seen), faults=faults)


def _roles(release: Release) -> dict[str, str]:
    return {
        **{digest: f"the backbone's {part}" for part, digest in release.backbone.blobs.items()},
        **{entry.digest: f"the class {entry.name!r}" for entry in release.classes},
        **{digest: f"the artifact {name!r}" for name, digest in release.artifacts.items()},
    }
