"""The release that this replica serves. A request takes one cascade and keeps it to the end."""

import logging
import threading

from cachetools import LRUCache

from everseg_cascade.cascade import Cascade
from everseg_cascade.errors import Error
from everseg_registry.loader import Loader

logger = logging.getLogger(__name__)

_PINNED_RELEASES = 4


class LiveRelease:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._registry = loader.registry
        self._lock = threading.Lock()
        self._pinned: LRUCache[int, Cascade] = LRUCache(_PINNED_RELEASES)
        self.current = loader.load(self._registry.release())

    def refresh(self) -> None:
        """Move to the registry's live release. If that cannot be loaded, the current one stays."""
        with self._lock:
            number = self._registry.latest()
            if number > self.current.release:
                self.current = self._loader.load(self._registry.release(number))
                logger.info("serving release %d", number)

    def cascade(self, number: int | None) -> Cascade:
        """The live cascade, or that of any release. This may read the registry."""
        current = self.current
        if number is None or number == current.release:
            return current
        if number > current.release:
            self.refresh()
        with self._lock:
            if number == self.current.release:
                return self.current
            if number not in self._pinned:
                self._pinned[number] = self._loader.load(self._registry.release(number))
            return self._pinned[number]

    def follow(self, seconds: float, stop: threading.Event) -> None:
        """Poll until `stop` is set."""
        reported = None
        while not stop.wait(seconds):
            try:
                self.refresh()
            except Exception as error:
                if str(error) != reported:
                    trace = not isinstance(error, Error)
                    logger.error(
                        "staying on release %d: %s", self.current.release, error, exc_info=trace
                    )
                reported = str(error)
