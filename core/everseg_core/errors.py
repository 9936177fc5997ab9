"""The one exception tree. The service maps it to statuses and the command line to exit codes."""


class Error(Exception):
    """A failure whose message names its cause, and whose `code` is stable across releases."""

    code = "error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        if code is not None:
            self.code = code


class UnreadableError(Error):
    """An image, class file or dataset is damaged, or is not what it claims to be."""

    code = "unreadable"


class UnsupportedError(Error):
    """The bytes are not an image in a supported format."""

    code = "unsupported_image"


class TooLargeError(Error):
    """Input is past a stated limit."""

    code = "too_large"


class ParameterError(Error):
    """An argument has a value that cannot be used."""

    code = "bad_parameter"


class UnauthorizedError(Error):
    """A token is missing or wrong."""

    code = "unauthorized"


class NotFoundError(Error):
    """A registry, release, class, job or file does not exist."""

    code = "not_found"


class ConflictError(Error):
    """A change does not fit what the registry already holds."""

    code = "conflict"


class UnavailableError(Error):
    """The service or its storage cannot answer now; the same call may work later."""

    code = "unavailable"
