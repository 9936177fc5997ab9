"""Building the class file or ONNX model that `export` returns."""

from collections.abc import Sequence

from everseg_cascade.networks.hardware import Precision
from everseg_core.errors import ParameterError
from everseg_registry.registry import Registry
from everseg_registry.release import Release


def exported(
    registry: Registry,
    release: Release,
    names: Sequence[str],
    kind: str,
    precision: Precision,
    without_router: bool,
    scale: float | None,
) -> bytes:
    if kind == "onnx":
        from everseg_training.export.standalone import export_onnx

        return export_onnx(registry, release, names, precision, without_router, scale)
    if kind != "everseg" or len(names) != 1 or without_router or scale is not None:
        raise ParameterError(
            "a class file holds exactly one class and takes no options; use the format onnx instead"
        )
    return registry.blobs.path(release.find(names[0]).digest).read_bytes()
