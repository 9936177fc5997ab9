"""Creating a registry."""

from pathlib import Path

from everseg_cascade.errors import ConflictError, ParameterError
from everseg_cascade.networks.hardware import Hardware
from everseg_registry.registry import Addition, Registry
from everseg_registry.stores import open_store
from everseg_training.networks.prepare import DEFAULT_BACKBONE, prepare_backbone
from everseg_training.starter import starter_files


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
        registry.create(prepare_backbone(backbone, reference, hardware), classes)
    except ConflictError as error:
        if error.code == "wrong_backbone":
            message = f"the starter classes fit only {DEFAULT_BACKBONE}, without --reference"
            raise ParameterError(message) from error
        if not exist_ok:
            raise
    return registry
