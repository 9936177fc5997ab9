"""Predictions as a set that Ultralytics trains on, and that people correct and add to."""

import json
import re
from collections.abc import Sequence

from everseg.bulk.folder import OutputFolder, State
from everseg_core.errors import ConflictError
from everseg_core.media.photo import naming
from everseg_datasets.documents import read_yaml
from everseg_datasets.formats import yolo
from everseg_datasets.label_maps import config_names

_CONFIG = "data.yaml"
_MARK = ".everseg-yolo"
"""Marks the dataset as ours, and holds its class names in case `data.yaml` is deleted."""
_MISLEADING = re.compile(r"_*(images/|\.)", re.IGNORECASE)


def class_list(folder: OutputFolder, classes: Sequence[str]) -> list[str]:
    """The dataset's existing class names, with their indices kept, and then the new `classes`.

    Raise if the dataset is someone else's, or if an edited `data.yaml` would have to change.
    """
    mark, config = folder.path / _MARK, folder.path / _CONFIG
    if not mark.exists() and (config.exists() or any(folder.path.glob("labels/*"))):
        raise ConflictError(
            f"{folder.path} holds YOLO labels that everseg did not write; choose another --out"
        )
    names = _listed(folder)
    if names is None:
        names = json.loads(mark.read_text() or "[]") if mark.exists() else []
    new = [name for name in classes if name not in names]
    if new and folder.state(_CONFIG) in {State.EDITED, State.FOREIGN}:
        raise ConflictError(
            f"{config} was edited, and lacks {new}: add them at the end of its names, "
            "or choose another --out"
        )
    return names + new


def write_class_list(folder: OutputFolder, names: Sequence[str]) -> None:
    """Write the class names. Call this before any label, in case the run is killed."""
    (folder.path / _MARK).write_text(json.dumps(names))
    if _listed(folder) != names:
        folder.write(_CONFIG, yolo.config_text(names).encode())


def place_of(stem: str) -> str:
    """A stem's path within `images` and `labels`.

    Ultralytics misreads a nested `images` folder and skips hidden files, so those get an underscore
    in front.
    """
    parts = re.findall(r"[^/]+/?", stem)
    return "".join(f"_{part}" if _MISLEADING.match(part) else part for part in parts)


def _listed(folder: OutputFolder) -> list[str] | None:
    config = folder.path / _CONFIG
    if not config.exists() or not config.stat().st_size:
        return None
    with naming(config):
        fields = read_yaml(config)
        rows = config_names({"names": None} | (fields if isinstance(fields, dict) else {}))
        if [row.index for row in rows] != list(range(len(rows))):
            raise ConflictError("the indices of its names must count from 0, without gaps")
    return [row.name for row in rows]
