"""A benchmark's work folder: finished results, each stored under a hash of its inputs.

An interrupted run resumes, runs share their common results, and a change of settings, data or code
never reuses a stale one.
"""

import hashlib
import importlib.util
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic_core import to_json

from everseg_cascade.engine import Engine
from everseg_core.atomic import atomic_write
from everseg_datasets import Sample
from everseg_registry.blobs import digest_of
from everseg_registry.local_cache import cache_folder


@dataclass(frozen=True)
class Checkpoints:
    folder: Path

    @classmethod
    def open(cls, folder: Path | None, engine: Engine) -> "Checkpoints":
        """The checkpoints for this engine's features, in `folder` or else in the user's cache."""
        runtime = engine.runtime
        root = cls(folder or cache_folder() / "benchmarks")
        return root.under(
            engine.identity,
            engine.network.export_version,
            runtime.name,
            runtime.device,
            runtime.precision,
        )

    def under(self, *settings: object) -> "Checkpoints":
        """The subfolder for results that also depend on `settings`, which must not hold sets."""
        return Checkpoints(self.folder / digest_of(to_json(settings))[:20])

    def file(self, name: str, compute: Callable[[], bytes]) -> Path:
        """The path of the result `name`, computed only if no run has finished it before."""
        path = self.folder / name
        if not path.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            with atomic_write(path, path.with_name(f".{uuid.uuid4().hex}")) as draft:
                draft.write_bytes(compute())
        return path

    def remember(self, name: str, compute: Callable[[], bytes]) -> bytes:
        return self.file(name, compute).read_bytes()


def data_digest(samples: Iterable[Sample]) -> str:
    """A hash of the images and their labels, in order. File paths do not count."""
    digest = hashlib.sha256()
    for sample in samples:
        labels = [digest_of(sample.image), sorted(sample.present), sorted(sample.unknown)]
        digest.update(to_json(labels))
        if sample.read_masks is not None:
            masks = sample.read_masks()
            for plane in [*(masks.by_class[name] for name in sorted(masks.by_class)), masks.void]:
                digest.update(b"-" if plane is None else np.packbits(plane).tobytes())
    return digest.hexdigest()


def code_digest(*modules: str) -> str:
    """A hash of the source of these modules or packages, without importing them."""
    files = []
    for module in modules:
        spec = importlib.util.find_spec(module)
        assert spec is not None and spec.origin is not None
        origin = Path(spec.origin)
        is_package = spec.submodule_search_locations is not None
        files += sorted(origin.parent.rglob("*.py")) if is_package else [origin]
    return digest_of(to_json([digest_of(file) for file in files]))
