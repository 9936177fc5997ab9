"""Progress on stderr, and a hook for callers that report it elsewhere."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")
R = TypeVar("R")

_THREADS = 2
"""Enough that decoding one image overlaps the backbone's pass over another."""


def say(message: str) -> None:
    tqdm.write(message, sys.stderr)


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    return tqdm(items, description, total, leave=False, disable=None, delay=0.5)


def track_map(function: Callable[[T], R], items: Sequence[T], description: str) -> Iterable[R]:
    """`function` of each item, in order, computed only a little ahead of the consumer."""

    def results() -> Iterator[R]:
        with ThreadPoolExecutor(_THREADS) as pool:
            pending: deque[Future[R]] = deque()
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > _THREADS:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    return track(results(), description, len(items))
