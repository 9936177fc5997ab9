"""Progress on stderr."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from typing import TypeVar

from tqdm import tqdm

from everseg_core.parallel import map_ahead

T = TypeVar("T")
R = TypeVar("R")

_HEARTBEAT_SECONDS = 15.0
_under_way: dict[object, str] = {}
"""The progress of each tracked loop, the outermost first."""


def say(message: str) -> None:
    tqdm.write(message, sys.stderr)


def track(
    items: Iterable[T], description: str, total: int | None = None, done: int = 0
) -> Iterable[T]:
    total, loop = len(items) if isinstance(items, Sized) else total, object()
    bar = tqdm(items, description, total, leave=False, disable=None, initial=done, delay=0.5)
    try:
        for number, item in enumerate(bar, done + 1):
            _under_way[loop] = f"{description} {number}" + (f" of {total}" if total else "")
            yield item
    finally:
        _under_way.pop(loop, None)


@contextmanager
def heartbeat(doing: str) -> Iterator[None]:
    """Print a progress line every so often if stderr is not a terminal, where bars are hidden."""

    def beat() -> None:
        while not ended.wait(_HEARTBEAT_SECONDS):
            elapsed = f"Still {doing} after {time.monotonic() - started:.0f} s"
            say(". ".join([elapsed, *_under_way.copy().values()]) + ".")

    started, ended = time.monotonic(), threading.Event()
    if not sys.stderr.isatty():
        threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def count_steps(
    steps: Iterable[None], description: str, done: int, total: int, tell: Callable[[float], None]
) -> None:
    """Run a stretch of training steps with a progress bar. `tell` gets the share done."""
    for step, _ in enumerate(track(steps, f"{description}: step", total, done), done + 1):
        if step % 20 == 0:
            tell(0.95 * step / total)


def track_map(
    function: Callable[[T], R], items: Sequence[T], description: str, threads: int = 2
) -> Iterable[R]:
    """`function` of each item, in order, on several threads."""
    return track(map_ahead(function, items, threads), description, len(items))
