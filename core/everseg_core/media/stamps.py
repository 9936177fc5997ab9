"""Appending a `Reading` to a file's bytes, as a stamp that travels with the file.

Training, kept examples and exports all pass photos as files. Image readers ignore what follows an
image, and the stamp is a `free` box, which AVIF and HEIC allow.
"""

from pydantic import ValidationError

from everseg_core.errors import Error
from everseg_core.options import Reading

AS_IT_IS = Reading()
MAX_STAMP_BYTES = 2048

_MARK = b"everseg-reading"


def stamped(data: bytes, reading: Reading) -> bytes:
    """Append `reading` to a file's bytes, replacing any earlier stamp."""
    bare = unstamped(data)[0]
    if reading.is_default:
        return bare
    text = reading.model_dump_json(include={*Reading.model_fields}).encode()
    length = (len(text) + 12 + len(_MARK)).to_bytes(4)
    return b"".join([bare, length, b"free", text, length, _MARK])


def unstamped(data: bytes) -> tuple[bytes, Reading]:
    """Split a file into its original bytes and its reading settings."""
    if not data.endswith(_MARK):
        return data, AS_IT_IS
    end = len(data) - len(_MARK) - 4
    start = max(len(data) - int.from_bytes(data[end : end + 4]), 0)
    try:
        return data[:start], Reading.model_validate_json(data[start + 8 : end])
    except (ValidationError, Error):
        return data, AS_IT_IS
