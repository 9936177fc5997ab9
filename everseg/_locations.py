"""Which registry is meant when none is named."""

import os
from pathlib import Path

import platformdirs


def default_registry() -> str:
    return str(Path(platformdirs.user_data_dir("everseg")) / "registry")


def locate(registry: str | os.PathLike[str] | None) -> str:
    return os.fspath(registry or os.environ.get("EVERSEG_REGISTRY") or default_registry())
