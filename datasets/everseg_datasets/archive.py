"""Unpacking a zip that anyone may have made."""

import lzma
import shutil
import stat
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from everseg_cascade.errors import TooLargeError, UnreadableError
from everseg_datasets.tree import is_junk

MAX_ENTRIES = 500_000
MAX_BYTES = 32 * 2**30
MAX_DEPTH = 32
# Uncompressed masks shrink a thousandfold, so the ratio binds only past a harmless size.
MAX_RATIO = 100
HARMLESS_BYTES = 256 * 2**20

_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    NotImplementedError,
    ValueError,
)


def unpack(archive: Path, folder: Path) -> None:
    """Extract all but junk into `folder`. Limits are checked before anything is written."""
    try:
        with zipfile.ZipFile(archive) as opened:
            entries = opened.infolist()
            _check_size(entries, archive.stat().st_size, shutil.disk_usage(folder).free)
            for entry, parts in [(entry, _safe_parts(entry)) for entry in entries]:
                if entry.filename.endswith(("/", "\\")) or any(map(is_junk, parts)):
                    continue
                target = folder.joinpath(*parts)
                target.parent.mkdir(parents=True, exist_ok=True)
                # zipfile stops at an entry's declared size, so the check above cannot be cheated.
                with opened.open(entry) as packed, target.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
    except _DAMAGE as error:
        raise UnreadableError(f"the zip is damaged: {error}") from error
    except OSError as error:
        raise UnreadableError(f"the zip cannot be unpacked: {error.strerror or error}") from error


def _check_size(entries: list[zipfile.ZipInfo], packed: int, free: int) -> None:
    if len(entries) > MAX_ENTRIES:
        raise TooLargeError(f"the zip has {len(entries):,} entries; the limit is {MAX_ENTRIES:,}")
    total = sum(entry.file_size for entry in entries)
    limit = min(MAX_BYTES, max(HARMLESS_BYTES, MAX_RATIO * packed))
    if total > min(limit, free):
        bound = "the limit for a zip of its size" if total > limit else "the free temporary space"
        raise TooLargeError(
            f"the zip inflates to {total / 2**20:,.0f} MiB; "
            f"{bound} is {(limit if total > limit else free) / 2**20:,.0f} MiB"
        )


def _safe_parts(entry: zipfile.ZipInfo) -> tuple[str, ...]:
    name = entry.filename
    path = PureWindowsPath(name)  # Takes either slash, and knows drives.
    if path.anchor or ".." in path.parts:
        raise UnreadableError(f"the zip entry {name!r} leaves the dataset")
    if stat.S_ISLNK(entry.external_attr >> 16):
        raise UnreadableError(f"the zip entry {name!r} is a link, which could leave the dataset")
    if entry.flag_bits & 1:
        raise UnreadableError("the zip is encrypted; pack it without a password")
    if len(path.parts) > MAX_DEPTH:
        raise TooLargeError(f"the zip entry {name[:80]!r} is over {MAX_DEPTH} folders deep")
    return path.parts
