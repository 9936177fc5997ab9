"""The registry's own failures."""

import errno

from everseg_core.errors import UnavailableError


class DamagedError(UnavailableError):
    """Something stored is missing, or is not what was written."""

    code = "registry_damaged"


class StorageError(UnavailableError):
    """The folder or the S3 server did not do what was asked. A write may or may not have landed."""

    code = "storage_unavailable"


class DiskFullError(StorageError):
    """Waiting does not mend this one."""

    code = "disk_full"


def is_disk_full(error: BaseException | None) -> bool:
    """Whether that is what caused `error`."""
    if isinstance(error, OSError) and error.errno in {errno.ENOSPC, errno.EDQUOT}:
        return True
    return error is not None and (isinstance(error, DiskFullError) or is_disk_full(error.__cause__))
