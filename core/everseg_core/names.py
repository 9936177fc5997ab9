"""Class and layer names: the user's text, treated as data and never as a path."""

import hashlib
import re
import unicodedata

from everseg_core.errors import ParameterError

DEFAULT_LAYER = "default"
MAX_NAME_LENGTH = 200

_WINDOWS_DEVICES = re.compile(r"con|prn|aux|nul|com\d|lpt\d", re.IGNORECASE)


def name_key(name: str) -> str:
    """A key under which names match regardless of letter case and Unicode form."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold()).strip()


def check_name(name: str) -> str:
    """Return `name` without outer spaces, or refuse it."""
    name = name.strip()
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise ParameterError(f"a name needs 1 to {MAX_NAME_LENGTH} characters: {name[:40]!r}")
    if any(unicodedata.category(char) in {"Cc", "Cs", "Zl", "Zp"} for char in name):
        raise ParameterError(f"a name cannot hold control characters: {name!r}")
    return name


def is_windows_device(stem: str) -> bool:
    return _WINDOWS_DEVICES.fullmatch(stem) is not None


def file_stem(name: str) -> str:
    """A portable file name for `name`. Names that had to change get a suffix, so none collide."""
    stem = re.sub(r"[^\w\- ]", "_", name)[:50].strip(" -")
    if stem == name and not is_windows_device(stem):
        return stem
    return f"{stem}-{hashlib.sha256(name_key(name).encode()).hexdigest()[:8]}".lstrip("-")
