"""The registry's own failures."""

from everseg_cascade.errors import UnavailableError


class DamagedError(UnavailableError):
    """Something stored is missing, or is not what was written."""

    code = "registry_damaged"


class StorageError(UnavailableError):
    """The folder or the S3 server did not do what was asked. A write may or may not have landed."""

    code = "storage_unavailable"
