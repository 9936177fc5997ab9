"""Inference runs on a few threads of its own, behind a bounded queue, never on the event loop."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect

from everseg_core.errors import UnavailableError

T = TypeVar("T")

LARGE_PIXELS = 25_000_000
"""A photo above this takes hundreds of megabytes to decode, so only one is worked on at a time."""
_LARGE_WAITING = 3
SLOW_PASSES = 8
"""Tiles that take longer than so many passes of the backbone get at most half of the threads."""


@dataclass(frozen=True)
class Place:
    """A request's place in the queue."""

    deadline: float
    """On the event loop's clock."""
    gone: asyncio.Future[None]
    """Done once the client has hung up."""


class Lane:
    """Heavy requests wait in one, holding no thread, so that ordinary ones pass them."""

    def __init__(self, kind: str, running: int, waiting: int) -> None:
        self.kind = kind
        self.slots = asyncio.Semaphore(running)
        self._room = running + waiting

    @contextmanager
    def joined(self) -> Iterator[None]:
        if not self._room:
            message = f"the server is busy with other {self.kind}; try again"
            raise UnavailableError(message, code="overloaded")
        self._room -= 1
        try:
            yield
        finally:
            self._room += 1


class Scheduler:
    """All but the work itself happens on the event loop, so the counts need no lock."""

    def __init__(self, workers: int, max_queue: int, deadline_seconds: float) -> None:
        self._pool = ThreadPoolExecutor(workers, "inference")
        self._threads = asyncio.Semaphore(workers)
        self.large = Lane("very large images", 1, _LARGE_WAITING)
        self.tiled = Lane("images of many tiles", max(workers // 2, 1), max_queue // 2)
        self._deadline_seconds = deadline_seconds
        self.capacity = workers + max_queue
        self.admitted = 0
        self.running = 0

    def check_room(self) -> None:
        if self.admitted >= self.capacity:
            raise UnavailableError("the server is overloaded; try again", code="overloaded")

    @asynccontextmanager
    async def place(self, hang_up: Callable[[], Awaitable[None]]) -> AsyncIterator[Place]:
        self.check_room()
        self.admitted += 1
        gone = asyncio.ensure_future(hang_up())
        try:
            yield Place(asyncio.get_running_loop().time() + self._deadline_seconds, gone)
        finally:
            self.admitted -= 1
            gone.cancel()

    async def run(self, place: Place, work: Callable[[], T], lanes: Sequence[Lane] = ()) -> T:
        """Wait in each lane, and for a thread. Work that has started is always finished."""
        async with AsyncExitStack() as turns:
            for lane in lanes:
                turns.enter_context(lane.joined())
                await turns.enter_async_context(self._turn(lane.slots, place))
            await turns.enter_async_context(self._turn(self._threads, place))
            self.running += 1
            try:
                loop, context = asyncio.get_running_loop(), contextvars.copy_context()
                return await loop.run_in_executor(self._pool, context.run, work)
            finally:
                self.running -= 1

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    @asynccontextmanager
    async def _turn(self, lane: asyncio.Semaphore, place: Place) -> AsyncIterator[None]:
        entry = asyncio.ensure_future(lane.acquire())
        try:
            seconds = max(place.deadline - asyncio.get_running_loop().time(), 0)
            either: list[asyncio.Future[Any]] = [entry, place.gone]
            await asyncio.wait(either, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if place.gone.done():
                raise ClientDisconnect
            if not entry.done():
                message = f"the request waited {self._deadline_seconds:g} s for its turn; try again"
                raise UnavailableError(message, code="deadline")
            yield
        finally:
            if not entry.cancel():
                lane.release()
