"""The registry's own failure."""

from everseg_cascade.errors import UnavailableError


class DamagedError(UnavailableError):
    """Something stored is missing, or is not what was written."""

    code = "registry_damaged"
