"""The memory that request bodies take, bounded over all requests together."""

from everseg_cascade.errors import UnavailableError

_SMALL_BYTES = 4 * 2**20


class UploadMemory:
    """Used on the event loop only."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.used = 0


class Allowance:
    """One request's share. It grows as bytes arrive, so a stalled client holds what it has sent."""

    def __init__(self, memory: UploadMemory, stall_seconds: float) -> None:
        self._memory = memory
        self.stall_seconds = stall_seconds
        self._held = 0

    def check(self, size: int) -> None:
        others = self._memory.used - self._held
        # Large bodies leave a quarter free, so that they cannot shut ordinary requests out.
        room = self._memory.max_bytes * (1 if size <= _SMALL_BYTES else 0.75)
        if size > self._held and others > 0 and others + size > room:
            raise UnavailableError("the server is busy with uploads; try again", code="overloaded")

    def grow_to(self, size: int) -> None:
        self.check(size)
        self._memory.used += max(size - self._held, 0)
        self._held = max(size, self._held)

    def release(self) -> None:
        self._memory.used -= self._held
        self._held = 0
