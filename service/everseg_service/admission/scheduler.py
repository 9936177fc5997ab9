"""Inference runs on a few threads of its own, behind a bounded queue, never on the event loop."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect

from everseg_cascade.errors import UnavailableError

T = TypeVar("T")

LARGE_PIXELS = 25_000_000
"""A photo above this takes hundreds of megabytes to decode, so only one is worked on at a time."""
_LARGE_WAITING = 3


@dataclass(frozen=True)
class Place:
    """A request's place in the queue."""

    deadline: float
    """On the event loop's clock."""
    gone: asyncio.Future[None]
    """Done once the client has hung up."""


class Scheduler:
    """All but the work itself happens on the event loop, so the counts need no lock."""

    def __init__(self, workers: int, max_queue: int, deadline_seconds: float) -> None:
        self._pool = ThreadPoolExecutor(workers, "inference")
        self._threads = asyncio.Semaphore(workers)
        self._large_lane = asyncio.Semaphore(1)
        self._deadline_seconds = deadline_seconds
        self._large = 0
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

    async def run(self, place: Place, work: Callable[[], T]) -> T:
        """Wait for a thread. Work that has started is finished, whatever the deadline."""
        async with self._turn(self._threads, place):
            self.running += 1
            try:
                loop, context = asyncio.get_running_loop(), contextvars.copy_context()
                return await loop.run_in_executor(self._pool, context.run, work)
            finally:
                self.running -= 1

    async def run_large(self, place: Place, work: Callable[[], T]) -> T:
        """Large photos wait apart, holding no thread, so that ordinary ones pass them."""
        if self._large > _LARGE_WAITING:
            message = "the server is busy with other very large images; try again"
            raise UnavailableError(message, code="overloaded")
        self._large += 1
        try:
            async with self._turn(self._large_lane, place):
                return await self.run(place, work)
        finally:
            self._large -= 1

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
