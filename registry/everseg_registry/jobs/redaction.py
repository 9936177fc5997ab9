"""Taking forgotten photos out of a job's record: their names, and the masks of its previews."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from everseg_registry.examples.model import StoredExample

_PROSE = frozenset(["advice", "blame", "error", "suspects", "warnings"])
"""The fields that may name a photo."""


def redactor(forgotten: Sequence[StoredExample]) -> Callable[[Any], Any]:
    """Make a function that removes the `forgotten` photos from a parsed JSON record."""
    photos = {one.photo for one in forgotten}
    names = "|".join(re.escape(name) for name in {one.name for one in forgotten})
    pattern = re.compile(rf"(?<![\w.])(?:{names})(?!\w)")

    def redact(value: Any, field: str = "") -> Any:
        if isinstance(value, dict):
            return {key: redact(item, key) for key, item in value.items()}
        if isinstance(value, list):
            shown = (v for v in value if field != "previews" or v["photo"] not in photos)
            return [redact(item, field) for item in shown]
        is_prose = isinstance(value, str) and field in _PROSE
        return pattern.sub("(forgotten)", value) if is_prose else value

    return redact
