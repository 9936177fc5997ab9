"""A release as a stored file. Every format is read for ever, and written until `upgrade`."""

import json
from typing import Any

from pydantic_core import to_json

from everseg_cascade.classes.presence import ConfidenceWeights
from everseg_registry.blobs import digest_of
from everseg_registry.errors import DamagedError
from everseg_registry.release import RELEASE_FORMAT, Release

FORMAT_1_CONFIDENCE = ConfidenceWeights(
    weights=(0.63, 1.64, 0.35, 1.9), bias=-3.5, sharpness=8, background_support=0.4
)
"""Part of format 1, whose files do not hold them. To change them would change its answers."""

_ARBITER = "arbiter/"
_FORMAT_1_CLASS = {"name", "id", "layer", "version", "digest"}


def read_release(data: bytes, source: str) -> Release:
    """`source` is what to call the file in a refusal."""
    try:
        fields = json.loads(data)
        if fields["format"] == 1:
            fields = _from_format_1(fields)
        elif fields["format"] != RELEASE_FORMAT:
            raise DamagedError(
                f"{source} has format {fields['format']!r}, "
                f"and this version of everseg reads formats up to {RELEASE_FORMAT}",
                code="unknown_format",
            )
        return Release.model_validate(fields | {"digest": digest_of(data)})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedError(f"{source} is corrupt") from error


def write_release(release: Release) -> bytes:
    return to_json(_to_format_1(release) if release.format == 1 else release)


def _from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    arbiters, taggers = {}, {}
    for name, digest in fields["artifacts"].items():
        if name.startswith(_ARBITER):
            arbiters[name.removeprefix(_ARBITER)] = {"digest": digest, "classes": None}
        else:
            taggers[name] = digest
    return fields | {
        "artifacts": {"confidence": FORMAT_1_CONFIDENCE, "arbiters": arbiters, "taggers": taggers},
        "ids": {key: class_id for key, (class_id, _) in fields["issued"].items()},
        "versions": dict(fields["issued"].values()),
    }


def _to_format_1(release: Release) -> dict[str, Any]:
    arbiters = {_ARBITER + layer: a.digest for layer, a in release.artifacts.arbiters.items()}
    return release.model_dump(exclude={"parent_digest", "ids", "versions"}) | {
        "classes": [entry.model_dump(include=_FORMAT_1_CLASS) for entry in release.classes],
        "artifacts": arbiters | release.artifacts.taggers,
        "issued": {key: (id_, release.versions[id_]) for key, id_ in release.ids.items()},
    }
