"""Resolving the registry's location and a caller's paths."""

import os
from collections.abc import Sequence
from pathlib import Path

import platformdirs


def default_registry() -> str:
    return str(Path(platformdirs.user_data_dir("everseg")) / "registry")


def locate(registry: str | os.PathLike[str] | None) -> str:
    return os.fspath(registry or os.environ.get("EVERSEG_REGISTRY") or default_registry())


Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def listed_paths(paths: Paths) -> list[str]:
    return [
        os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)
    ]
