"""Progress on stderr."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn, TypeVar

from tqdm import tqdm

from everseg_core.parallel import map_ahead

T = TypeVar("T")
R = TypeVar("R")


def say(message: str) -> None:
    tqdm.write(message, sys.stderr)


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    return tqdm(items, description, total, leave=False, disable=None, delay=0.5)


def counter(description: str, total: int, done: int) -> "tqdm[NoReturn]":
    """A bar for work that comes in stretches. The caller updates it."""
    return tqdm(None, description, total, leave=False, disable=None, initial=done)


def track_map(
    function: Callable[[T], R], items: Sequence[T], description: str, threads: int = 2
) -> Iterable[R]:
    """`function` of each item, in order, on several threads."""
    return track(map_ahead(function, items, threads), description, len(items))
