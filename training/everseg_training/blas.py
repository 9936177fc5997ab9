"""One BLAS thread for all code that computes a file, so that every caller gets the same bytes.

On some processors a product rounds differently when it is split among threads.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits

_counting = threading.Lock()
_holders = 0
_limit = ExitStack()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread in the whole process, until the last caller leaves the block."""
    global _holders
    with _counting:
        if not _holders:
            _limit.enter_context(threadpool_limits(1, "blas"))
        _holders += 1
    try:
        yield
    finally:
        with _counting:
            _holders -= 1
            if not _holders:
                _limit.close()
