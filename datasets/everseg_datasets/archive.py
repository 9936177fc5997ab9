"""Unpacking an untrusted zip."""

import io
import lzma
import shutil
import stat
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from everseg_core.errors import TooLargeError, UnreadableError
from everseg_datasets.tree import is_junk

MAX_ENTRIES = 500_000
MAX_DIRECTORY_BYTES = 128 * 2**20
MAX_BYTES = 32 * 2**30
MAX_DEPTH = 32
# Uncompressed masks shrink a thousandfold, so the ratio applies only above `HARMLESS_BYTES`.
MAX_RATIO = 100
HARMLESS_BYTES = 256 * 2**20

_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    NotImplementedError,
    ValueError,
)


class _DirectoryLimiter(io.BufferedReader):
    """Limits a zip's directory, which zipfile reads whole and turns into one object an entry.

    The entry count that a zip states may be false, so entries are counted as they are read.
    """

    opening = True

    def read(self, size: int | None = -1, /) -> bytes:
        if not self.opening:
            return super().read(size)
        if (size or 0) > MAX_DIRECTORY_BYTES or (data := super().read(size)).count(
            b"PK\x01\x02"
        ) > MAX_ENTRIES:
            raise TooLargeError(
                f"the zip is over the limit of {MAX_ENTRIES:,} entries, "
                f"or of {MAX_DIRECTORY_BYTES // 2**20} MiB for their names"
            )
        return data


def unpack(archive: Path, folder: Path) -> None:
    """Extract all but junk into `folder`. Limits are checked before anything is written."""
    try:
        # Most tools write UTF-8 names without saying so.
        with (
            _DirectoryLimiter(io.FileIO(archive)) as file,
            zipfile.ZipFile(file, metadata_encoding="utf-8") as opened,
        ):
            file.opening = False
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
    except UnicodeDecodeError as error:
        raise UnreadableError(
            f"the names in the zip are not in the UTF-8 encoding ({error.object[:60]!r}); "
            "unpack it and give the folder, or pack it again with UTF-8 names"
        ) from error
    except _ZIP_ERRORS as error:
        raise UnreadableError(f"the zip is damaged: {error}") from error
    except OSError as error:
        raise UnreadableError(f"the zip cannot be unpacked: {error.strerror or error}") from error


def _check_size(entries: list[zipfile.ZipInfo], packed: int, free: int) -> None:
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
