"""The memory that request bodies take, bounded over all requests together."""

import asyncio
import time

from starlette.types import Message, Receive

from everseg_core.errors import UnavailableError, UnreadableError

_SMALL_BYTES = 4 * 2**20
_STEP_BYTES, _STEP_SECONDS = 64 * 2**10, 1
"""An upload that takes longer than this for a step loses its room, if another needs it."""


class UploadMemory:
    """Used on the event loop only."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.used = 0
        self.waiting: dict[Allowance, asyncio.Timeout] = {}
        """The uploads whose next bytes are awaited."""


class Allowance:
    """One request's share. It grows as bytes arrive, so a stalled client holds what it has sent."""

    def __init__(self, memory: UploadMemory, stall_seconds: float) -> None:
        self._memory = memory
        self._stall_seconds = stall_seconds
        self._held = self._stepped = 0
        self._step_time = time.monotonic()

    def check(self, size: int) -> None:
        if self._fits(size):
            return
        slow_since = time.monotonic() - _STEP_SECONDS
        for other in sorted(self._memory.waiting, key=lambda other: other._step_time):
            if other._held and other._step_time < slow_since:
                timeout = self._memory.waiting.pop(other)
                if not timeout.expired():
                    timeout.reschedule(0)
                other.release()
                if self._fits(size):
                    return
        raise UnavailableError("the server is busy with uploads; try again", code="overloaded")

    def grow_to(self, size: int) -> None:
        self.check(size)
        self._memory.used += max(size - self._held, 0)
        self._held = max(size, self._held)
        if size >= self._stepped + _STEP_BYTES:
            self._stepped, self._step_time = size, time.monotonic()

    def release(self) -> None:
        self._memory.used -= self._held
        self._held = 0

    async def receive(self, receive: Receive) -> Message:
        """The next part of the body, unless it stalls or is turned out."""
        try:
            async with asyncio.timeout(self._stall_seconds) as self._memory.waiting[self]:
                message = await receive()
            if self in self._memory.waiting:
                return message
        except TimeoutError:
            pass
        finally:
            was_turned_out = self._memory.waiting.pop(self, None) is None
        cause = "was too slow, and its room was needed" if was_turned_out else "stalled"
        raise UnreadableError(f"the upload {cause}", code="upload_stalled")

    def _fits(self, size: int) -> bool:
        others = self._memory.used - self._held
        # Large bodies leave a quarter free, so that they cannot shut ordinary requests out.
        room = self._memory.max_bytes * (1 if size <= _SMALL_BYTES else 0.75)
        return size <= self._held or others <= 0 or others + size <= room
