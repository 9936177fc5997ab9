"""Networks ready to store in a registry. Exports are kept, so each happens once a machine."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock
from pydantic import BaseModel

from everseg_cascade.networks.backbone import BackboneFiles, NetworkSpec, identity_of
from everseg_cascade.networks.hardware import Hardware, Precision
from everseg_cascade.networks.reference import Reference
from everseg_cascade.networks.refiner import DECODER, ENCODER, INT8_ENCODER
from everseg_cascade.networks.refiner_files import RefinerFiles, RefinerSpec
from everseg_cascade.networks.runtimes import open_runtime
from everseg_core.errors import ParameterError
from everseg_datasets import list_images
from everseg_registry.blobs import digest_of
from everseg_registry.local_cache import cache_folder
from everseg_training.blas import one_blas_thread
from everseg_training.cache import CachedRuntime
from everseg_training.networks.reference import measure_reference
from everseg_training.progress import say
from everseg_training.starter import shipped_reference

DEFAULT_BACKBONE = "dinov2-small"

DEFAULT_REFINER = "facebook/sam2.1-hiera-tiny"
REFINER_EXPORT_VERSION = 1
_EXPORT_VERSION = 4
"""Increase an export version when its graph changes, so that no older export is reused."""


def prepare_backbone(
    name: str = DEFAULT_BACKBONE, photos: Path | None = None, hardware: Hardware = Hardware()
) -> BackboneFiles:
    """Export a backbone, with the shipped reference statistics or those measured on `photos`."""
    reference_photos = None if photos is None else list_images(photos)
    needs_photos = ParameterError(
        f"no reference statistics ship for {name}: give --reference DIR, "
        "a folder of a few hundred varied, unlabelled photos"
    )
    if photos is None and name.startswith("timm:"):
        raise needs_photos  # before a minute is spent on the export
    folder = _exported(name)
    network = _network_in(folder)
    if reference_photos is None:
        reference = shipped_reference(network)
        if reference is None:
            raise needs_photos
    else:
        # The statistics are part of the identity, which no choice of precision may change.
        exact = replace(hardware, precision=Precision.FP32)
        files = _files(network, "", folder.joinpath)
        runtime = open_runtime(files, exact)
        data = measure_reference(
            reference_photos, network, CachedRuntime(runtime, files)
        ).to_bytes()
        reference = folder / f"reference-{hashlib.sha256(data).hexdigest()}"
        reference.write_bytes(data)
    identity = identity_of(network, Reference.from_bytes(reference.read_bytes()))
    return _files(
        network, identity, lambda part: reference if part == "reference" else folder / part
    )


def upgraded_backbone(stored: BackboneFiles) -> BackboneFiles:
    """The backbone with this version's graphs, exported from its weights. Its identity is kept."""
    if stored.network.export_version >= _EXPORT_VERSION:
        return stored
    folder = _exported_before(stored.network) or _export(stored.network.digest, stored)
    network = _network_in(folder).model_copy(update={"name": stored.network.name})
    return _files(
        network,
        stored.identity,
        lambda part: stored.path(part) if part == "reference" else folder / part,
    )


def prepare_refiner(name: str = DEFAULT_REFINER) -> RefinerFiles:
    """Export a SAM 2 model to ONNX, once. `name` is a Hugging Face repository or a folder."""

    def export(folder: Path) -> RefinerSpec:
        say(f"Fetching {name} and exporting it to ONNX. This happens once, and takes a minute.")
        from everseg_training.networks.sam.export import export_refiner  # imports torch

        return export_refiner(name, folder, REFINER_EXPORT_VERSION)

    key = digest_of(f"{REFINER_EXPORT_VERSION}/{_key(name)}".encode())[:16]
    folder = _made_once(cache_folder() / "refiners" / key, export)
    graphs = [folder / part for part in (ENCODER, INT8_ENCODER, DECODER)]
    return RefinerFiles(
        RefinerSpec.model_validate_json((folder / "network.json").read_bytes()),
        {graph.name: digest_of(graph) for graph in graphs if graph.exists()},
        folder.joinpath,
    )


def _files(network: NetworkSpec, identity: str, path: Callable[[str], Path]) -> BackboneFiles:
    return BackboneFiles(network, identity, path, lambda part: digest_of(path(part)))


def _network_in(folder: Path) -> NetworkSpec:
    return NetworkSpec.model_validate_json((folder / "network.json").read_bytes())


def _exported(name: str) -> Path:
    return _export(_key(name), name)


def _key(name: str) -> str:
    files = sorted(Path(name).resolve().iterdir()) if Path(name).is_dir() else []
    return name + "".join(f"{path}/{path.stat().st_mtime_ns}" for path in files)


def _exported_before(network: NetworkSpec) -> Path | None:
    """This version's export of the same weights, if this machine has one under their name."""
    folder = _export_folder(network.name)
    return folder if folder.exists() and _network_in(folder).digest == network.digest else None


def _export_folder(key: str) -> Path:
    return cache_folder() / "backbones" / digest_of(f"{_EXPORT_VERSION}/{key}".encode())[:16]


def _export(key: str, source: str | BackboneFiles) -> Path:
    """Export a backbone to ONNX, once. `source` is a name to fetch, or a registry's backbone."""

    def export(folder: Path) -> NetworkSpec:
        what = f"Fetching {source} and exporting it" if isinstance(source, str) else "Exporting"
        say(f"{what} to ONNX. This happens once, and takes a minute.")
        from everseg_training.networks.export import export_network  # imports torch

        return export_network(source, folder).model_copy(update={"export_version": _EXPORT_VERSION})

    return _made_once(_export_folder(key), export)


def _made_once(folder: Path, export: Callable[[Path], BaseModel]) -> Path:
    """Export into `folder` unless it exists. Concurrent processes wait, and reuse the result."""
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with (
            FileLock(folder.with_suffix(".lock")),
            TemporaryDirectory(dir=folder.parent) as scratch,
            one_blas_thread(),
        ):
            if not folder.exists():
                (draft := Path(scratch, "draft")).mkdir()
                (draft / "network.json").write_text(export(draft).model_dump_json(), "utf-8")
                draft.rename(folder)
    return folder
