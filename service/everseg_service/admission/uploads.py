"""The memory that request bodies take, bounded over all requests together."""

import asyncio
import time

from starlette.types import Message, Receive

from everseg_core.errors import UnavailableError, UnreadableError

_SMALL_BYTES = 4 * 2**20
_STEP_BYTES = 64 * 2**10
_STEP_SECONDS = 1
"""An upload that takes longer for `_STEP_BYTES` is evicted if another needs its memory."""


class UploadMemory:
    """The shared budget for request bodies. Used only on the event loop."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.used = 0
        self.waiting: dict[Allowance, asyncio.Timeout] = {}
        """The uploads whose next bytes are awaited."""
        self.allows_one_extra = False
        """Whether one large body may exceed the budget, as a worker's share can be that small.
        """
        self.extra: Allowance | None = None


class Allowance:
    """One request's share of the budget. It grows only as bytes arrive."""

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
        if self._may_be_extra(size) and not self._has_room(size):
            self._memory.extra = self
        self._memory.used += max(size - self._held, 0)
        self._held = max(size, self._held)
        if size >= self._stepped + _STEP_BYTES:
            self._stepped, self._step_time = size, time.monotonic()

    def release(self) -> None:
        self._memory.used -= self._held
        self._held = 0
        if self._memory.extra is self:
            self._memory.extra = None

    async def receive(self, receive: Receive) -> Message:
        """Receive the next part of the body. Raise if the upload stalls or is evicted."""
        try:
            async with asyncio.timeout(self._stall_seconds) as self._memory.waiting[self]:
                message = await receive()
            if self in self._memory.waiting:
                return message
        except TimeoutError:
            pass
        finally:
            was_evicted = self._memory.waiting.pop(self, None) is None
        cause = "was too slow, and other requests needed its memory" if was_evicted else "stalled"
        raise UnreadableError(f"the upload {cause}", code="upload_stalled")

    def _fits(self, size: int) -> bool:
        is_alone = self._memory.used <= self._held
        return size <= self._held or is_alone or self._has_room(size) or self._may_be_extra(size)

    def _has_room(self, size: int) -> bool:
        extra = self._memory.extra
        others = self._memory.used - self._held
        if extra is not None and extra is not self:
            others -= extra._held
        # Large bodies leave a quarter free, so that they cannot shut ordinary requests out.
        return others + size <= self._memory.max_bytes * (1 if size <= _SMALL_BYTES else 0.75)

    def _may_be_extra(self, size: int) -> bool:
        memory = self._memory
        is_large = size > min(_SMALL_BYTES, memory.max_bytes)
        return memory.allows_one_extra and is_large and memory.extra in (None, self)
