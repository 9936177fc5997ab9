"""Reading and writing release files. Every format is read, and the newest is written."""

import json
from typing import Any

from pydantic_core import to_json

from everseg_cascade.classes.confidence import ConfidenceWeights
from everseg_registry.blobs import digest_of
from everseg_registry.errors import DamagedError
from everseg_registry.release import RELEASE_FORMAT, Release

FORMAT_1_CONFIDENCE = ConfidenceWeights(
    weights=(0.63, 1.64, 0.35, 1.9), bias=-3.5, sharpness=8, background_support=0.4
)
"""Format 1's files do not store these weights. Changing them would change its answers."""

_ARBITER = "arbiter/"


def read_release(data: bytes, source: str) -> Release:
    """Parse a release file of any format. `source` names the file in errors."""
    try:
        fields = json.loads(data)
        if fields["format"] == 1:
            fields = _from_format_1(fields)
        elif fields["format"] not in range(2, RELEASE_FORMAT + 1):  # Later formats only add fields.
            raise DamagedError(
                f"{source} has format {fields['format']!r}, "
                f"and this version of everseg reads formats up to {RELEASE_FORMAT}",
                code="unknown_format",
            )
        return Release.model_validate(fields | {"digest": digest_of(data)})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedError(f"{source} is corrupt") from error


def write_release(release: Release) -> bytes:
    return to_json(release.model_copy(update={"format": RELEASE_FORMAT}))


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
