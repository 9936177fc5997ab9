"""Creating a registry, and upgrading one: the two ways in for what this version ships."""

from pathlib import Path

from everseg_cascade.errors import ConflictError, ParameterError
from everseg_cascade.networks.hardware import Hardware
from everseg_registry.registry import Addition, Published, Registry
from everseg_registry.release import Artifacts
from everseg_registry.stores import open_store
from everseg_training.networks.prepare import DEFAULT_BACKBONE, prepare_backbone, upgraded_backbone
from everseg_training.starter import shipped_confidence, starter_files


def create_registry(
    location: str | Path,
    backbone: str = DEFAULT_BACKBONE,
    *,
    starter: bool = False,
    reference: Path | None = None,
    hardware: Hardware = Hardware(),
    exist_ok: bool = False,
) -> Registry:
    registry = Registry(open_store(location))
    try:
        registry.check_absent()
        classes = [Addition(path.read_bytes()) for path in starter_files()] if starter else []
        files = prepare_backbone(backbone, reference, hardware)
        registry.store.prepare()
        registry.create(files, _shared_artifacts(), classes)
    except ConflictError as error:
        if error.code == "wrong_backbone":
            message = f"the starter classes fit only {DEFAULT_BACKBONE}, without --reference"
            raise ParameterError(message) from error
        if not exist_ok:
            raise
    return registry


def upgrade_registry(
    registry: Registry, note: str = "", if_release: int | None = None
) -> Published:
    """Publish a release of this version's format, graphs and shared weights. Classes stay."""
    newest = registry.release()
    newest.require_newest(if_release)  # before an export is spent on it
    backbone = upgraded_backbone(registry.backbone(newest))
    return registry.upgrade(backbone, _shared_artifacts(), note, if_release)


def _shared_artifacts() -> Artifacts:
    return Artifacts(confidence=shipped_confidence())
