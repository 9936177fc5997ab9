"""The registry's own failures."""

import errno

from everseg_core.errors import UnavailableError


class DamagedError(UnavailableError):
    """Something stored is missing, or is not what was written."""

    code = "registry_damaged"


class StorageError(UnavailableError):
    """A folder or S3 operation failed. A write may or may not have taken effect."""

    code = "storage_unavailable"


class DiskFullError(StorageError):
    """The disk is full, so retrying will not help."""

    code = "disk_full"


def is_disk_full(error: BaseException | None) -> bool:
    """Whether a full disk caused `error`."""
    if isinstance(error, OSError) and error.errno in {errno.ENOSPC, errno.EDQUOT}:
        return True
    return error is not None and (isinstance(error, DiskFullError) or is_disk_full(error.__cause__))
