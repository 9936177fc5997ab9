"""Inference runs on a few threads of its own, behind a bounded queue, never on the event loop."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect

from everseg_core.errors import UnavailableError

T = TypeVar("T")

LARGE_PIXELS = 25_000_000
"""A larger photo takes hundreds of megabytes to decode, so only one runs at a time."""
_LARGE_WAITING = 3
SLOW_PASSES = 8
"""Requests whose tiles cost more than this many backbone passes share half of the threads."""


@dataclass(eq=False)
class Place:
    """A request's place in the queue."""

    deadline: float
    """When to stop waiting, on the event loop's clock."""
    gone: asyncio.Future[None]
    """Done once the client has hung up."""
    has_turn: bool = False
    lanes: list["Lane"] = field(default_factory=list)
    """The lanes that the request has entered. It stays in them until its work ends."""
    held: ExitStack = field(default_factory=ExitStack)


class Lane:
    """A separate queue for heavy requests, so that light ones can overtake them."""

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
    """Queues requests for threads. Its counts change only on the event loop, so need no lock."""

    def __init__(self, workers: int, max_queue: int, deadline_seconds: float) -> None:
        self._threads = asyncio.Semaphore(workers)
        self.large = Lane("very large images", 1, _LARGE_WAITING)
        self.tiled = Lane("images of many tiles", max(workers // 2, 1), max_queue // 2)
        self._deadline_seconds = deadline_seconds
        self.capacity = workers + max_queue
        # More threads than turns, since a request that waits in a lane blocks its thread.
        self._pool = ThreadPoolExecutor(self.capacity, "inference")
        self._stop_at = math.inf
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
        """Wait for a turn, and do `work` on a thread."""
        with place.held:
            await self._take_turn(place)
            try:
                return await asyncio.get_running_loop().run_in_executor(self._pool, work)
            finally:
                self._give_up_turn(place)

    def enter(self, place: Place, lane: Lane) -> None:
        """Give up the turn, wait in `lane`, and take a turn again. Call from the work's thread."""

        async def wait() -> None:
            place.held.enter_context(lane.joined())
            self._give_up_turn(place)
            await self._acquire(lane.slots, place)
            place.held.callback(lane.slots.release)
            await self._take_turn(place)

        if lane not in place.lanes:
            place.lanes.append(lane)
            asyncio.run_coroutine_threadsafe(wait(), place.gone.get_loop()).result()

    def checkpoint(self, place: Place) -> None:
        """Raise if the client has gone or the server must stop. Call from the work's thread."""
        if place.gone.done():
            raise ClientDisconnect
        if time.monotonic() > self._stop_at:
            raise UnavailableError("the server is stopping; try again", code="stopping")

    def drain(self) -> None:
        """Begin to stop: abandon any work that is not done within the deadline."""
        self._stop_at = min(self._stop_at, time.monotonic() + self._deadline_seconds)

    def close(self) -> None:
        self._stop_at = 0
        self._pool.shutdown(wait=False, cancel_futures=True)

    async def _take_turn(self, place: Place) -> None:
        await self._acquire(self._threads, place)
        place.has_turn = True
        self.running += 1

    def _give_up_turn(self, place: Place) -> None:
        if place.has_turn:
            place.has_turn = False
            self.running -= 1
            self._threads.release()

    async def _acquire(self, slots: asyncio.Semaphore, place: Place) -> None:
        if not slots.locked() and not place.gone.done():
            await slots.acquire()
            return
        entry = asyncio.ensure_future(slots.acquire())
        try:
            seconds = max(place.deadline - asyncio.get_running_loop().time(), 0)
            either: list[asyncio.Future[Any]] = [entry, place.gone]
            await asyncio.wait(either, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if place.gone.done():
                raise ClientDisconnect
            if not entry.done():
                message = f"the request waited {self._deadline_seconds:g} s for its turn; try again"
                raise UnavailableError(message, code="deadline")
        except BaseException:
            if not entry.cancel():
                slots.release()
            raise
