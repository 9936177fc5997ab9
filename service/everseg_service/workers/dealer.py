"""Distributing new connections to the workers, round robin.

If the workers accepted from one socket, whichever woke first would take most of a burst, and keep
those connections. SO_REUSEPORT spreads them only by chance. Requests never pass through here.
"""

import logging
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count

from everseg_service.workers.link import Link

logger = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.05


@contextmanager
def dealing(listener: socket.socket, ready: Callable[[], Sequence[Link]]) -> Iterator[None]:
    """Distribute connections on a thread until the block ends, and then close `listener`."""
    stop, turns = threading.Event(), count()

    def deal(client: socket.socket) -> None:
        """Hand `client` to a worker. With none ready it is closed, so that a proxy retries."""
        while links := ready():
            if any(links[next(turns) % len(links)].hand_over(client) for _ in links):
                return
            if stop.wait(_PAUSE_SECONDS):
                return

    def accept() -> None:
        while not stop.is_set():
            try:
                with listener.accept()[0] as client:
                    deal(client)
            except TimeoutError:
                pass
            except OSError as error:
                logger.warning("cannot accept a connection: %s", error)
                stop.wait(_PAUSE_SECONDS)

    with listener:
        listener.settimeout(_PAUSE_SECONDS)
        thread = threading.Thread(target=accept, name="dealer", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
