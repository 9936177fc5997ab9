"""Creating and upgrading a registry, with the graphs and weights that this version ships."""

from pathlib import Path

from everseg_cascade.networks.hardware import Hardware
from everseg_cascade.networks.refiner_files import RefinerFiles
from everseg_core.errors import ConflictError, ParameterError, UnavailableError
from everseg_registry.registry import Addition, Published, Registry
from everseg_registry.release import Artifacts, RefinerEntry
from everseg_registry.stores import open_store
from everseg_training.networks.prepare import (
    DEFAULT_BACKBONE,
    DEFAULT_REFINER,
    REFINER_EXPORT_VERSION,
    prepare_backbone,
    prepare_refiner,
    upgraded_backbone,
)
from everseg_training.progress import say
from everseg_training.starter import RANKER, shipped_confidence, starter_files

NO_REFINER = "none"


def create_registry(
    location: str | Path,
    backbone: str = DEFAULT_BACKBONE,
    *,
    starter: bool = False,
    reference: Path | None = None,
    refiner: str | None = None,
    hardware: Hardware = Hardware(),
    exist_ok: bool = False,
) -> Registry:
    registry = Registry(open_store(location))
    try:
        registry.check_absent()
        classes = [Addition(path.read_bytes()) for path in starter_files()] if starter else []
        files = prepare_backbone(backbone, reference, hardware)
        # A user with a local backbone may be offline, so download no refiner unless asked.
        graphs = _refiner(refiner or (NO_REFINER if Path(backbone).is_dir() else None))
        registry.store.prepare()
        registry.create(files, _shared_artifacts(registry, graphs), classes)
    except ConflictError as error:
        if error.code == "wrong_backbone":
            message = f"the starter classes fit only {DEFAULT_BACKBONE}, without --reference"
            raise ParameterError(message) from error
        if not exist_ok:
            raise
    return registry


def upgrade_registry(
    registry: Registry, note: str = "", if_release: int | None = None, refiner: str | None = None
) -> Published:
    """Publish the same classes with this version's format, graphs and shared weights."""
    newest = registry.release()
    newest.require_newest(if_release)  # Check before spending time on an export.
    backbone = upgraded_backbone(registry.backbone(newest))
    stored = registry.refiner(newest) if newest.artifacts.refiner else None
    if refiner is None and stored is not None and stored.spec.name != DEFAULT_REFINER:
        graphs: RefinerFiles | None = stored  # The user's own choice stays.
    elif refiner is None and stored and stored.spec.export_version >= REFINER_EXPORT_VERSION:
        graphs = stored
    else:
        graphs = _refiner(refiner) or (stored if refiner is None else None)
    return registry.upgrade(backbone, _shared_artifacts(registry, graphs), note, if_release)


def _refiner(name: str | None) -> RefinerFiles | None:
    """The named refiner or, without a name, the default one if it can be downloaded."""
    if name is not None:
        return None if name == NO_REFINER else prepare_refiner(name)
    try:
        return prepare_refiner()
    except UnavailableError as error:
        say(f"Warning: {error}. Continuing without a refiner; `everseg upgrade` can add it later.")
        return None


def _shared_artifacts(registry: Registry, refiner: RefinerFiles | None) -> Artifacts:
    entry = None
    if refiner is not None:
        blobs = {part: registry.blobs.put(refiner.path(part)) for part in refiner.digests}
        entry = RefinerEntry(spec=refiner.spec, blobs=blobs, ranker=registry.blobs.put(RANKER))
    return Artifacts(confidence=shipped_confidence(), refiner=entry)
