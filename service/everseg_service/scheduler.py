"""Inference runs on a few threads of its own, behind a bounded queue, never on the event loop."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from everseg_cascade.errors import UnavailableError

T = TypeVar("T")


class Scheduler:
    def __init__(self, workers: int, max_queue: int) -> None:
        self._pool = ThreadPoolExecutor(workers, "inference")
        self._capacity = workers + max_queue
        self.admitted = 0

    @contextmanager
    def place(self) -> Iterator[None]:
        """Hold a place in the queue, from before the body is read. Call it on the event loop."""
        if self.admitted >= self._capacity:
            raise UnavailableError("the server is overloaded; try again", code="overloaded")
        self.admitted += 1
        try:
            yield
        finally:
            self.admitted -= 1

    async def run(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._pool, work)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
