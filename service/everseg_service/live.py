"""The releases that this replica serves. A request uses one cascade from start to end."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from cachetools import LRUCache

from everseg_cascade.cascade import Cascade
from everseg_core.errors import Error, UnavailableError
from everseg_registry.aliases import alias_name
from everseg_registry.errors import DamagedError, StorageError
from everseg_registry.follower import Follower
from everseg_registry.formats import read_release, write_release
from everseg_registry.loader import Loader, OpenEngine
from everseg_registry.registry import Registry
from everseg_registry.release import Release, ReleaseRef
from everseg_registry.stores import read

logger = logging.getLogger(__name__)

_PINNED_RELEASES = 4
_RETRY_DAMAGED_SECONDS = 5


class LiveRelease:
    def __init__(
        self, registry: Registry, open_engine: OpenEngine, alias: str | None = None
    ) -> None:
        """Start on the newest intact release, or on `alias`."""
        self.alias = alias = None if alias is None else alias_name(alias)
        self._registry, self._loader = registry, Loader(registry, open_engine)
        self._pinned: LRUCache[tuple[int, int], Cascade] = LRUCache(_PINNED_RELEASES)
        self._lock = threading.Lock()
        self._pinning = threading.Lock()
        """Held while a pinned release loads, so that concurrent requests load it only once."""
        self._served_key = "served.json" if alias is None else f"served-{alias}.json"
        """The local file that holds the release to start on if S3 is unreachable."""
        self._noted: Release | None = None
        self.reachable = True
        """Whether the registry answered the last poll."""
        self.others_follow: Callable[[], object] = lambda: None
        """Blocks until the server's other workers have loaded the latest change."""
        self._followed_by_all = 0
        try:
            self._follower = Follower(registry, self._loader, alias)
        except StorageError as error:
            release = self._last_served(error)
            logger.warning("starting from the local mirror: %s", error)
            self._follower = Follower(registry, self._loader, alias, start_on=release)
            self.reachable = False
        self._note_served()

    @property
    def current(self) -> Cascade:
        return self._follower.live.cascade

    @property
    def latest(self) -> int:
        """The newest release that this replica has seen in the registry."""
        return self._follower.latest

    @property
    def alias_release(self) -> int:
        """The release that the followed alias named at the last poll."""
        return self._follower.alias_release

    def release(self, which: ReleaseRef | None) -> Release:
        live = self._follower.live.release
        return live if which in {None, live.number} else self._registry.release(which)

    def cascade(self, which: ReleaseRef | None) -> Cascade:
        """The live cascade, or that of any release. This may read the registry."""
        number = self.release(which).number if isinstance(which, str) else which
        if number is None or number == (live := self.current).release:
            return self.current if number is None else live
        if self.alias is None and number > live.release:
            self.catch_up()
            if number == (live := self.current).release:
                return live
        key = (self._registry.history.rewinds, number)
        if (pinned := self._recall(key)) is None:
            release = self._registry.release(number)
            self._registry.blobs.mirror(release.class_blobs)
            with self._pinning:
                pinned = self._recall(key) or self._loader.load(release)
                with self._lock:
                    self._pinned[key] = pinned
        return pinned

    def refresh(self) -> None:
        """Load the registry's current release, and raise if it cannot be served."""
        try:
            self._follower.refresh()
        finally:
            self._note_served()

    def catch_up(self) -> None:
        """`refresh`, ignoring failures. The `follow` thread logs those."""
        with suppress(UnavailableError):
            self.refresh()

    def follow_change(self) -> None:
        """Block until all of this server's workers have loaded the current release."""
        self.catch_up()
        number = self.current.release
        self.others_follow()
        self._followed_by_all = number

    def follow_release(self, number: int) -> None:
        """`follow_change`, unless all workers are known to have reached this release."""
        if number > min(self._followed_by_all, self.current.release):
            self.follow_change()

    def follow(self, seconds: float, notified: threading.Event, stop: threading.Event) -> None:
        """Refresh at each notification, and at least every `seconds`, until `stop` is set."""
        reported, damaged, retry_at = None, 0, 0.0
        while True:
            was_notified = notified.wait(seconds)
            notified.clear()
            if stop.is_set():
                return
            try:
                is_due = was_notified or time.monotonic() >= retry_at
                if is_due or self._registry.latest() != damaged:
                    self.refresh()
                    reported = None
                self.reachable = True
            except Exception as error:
                self.reachable = not isinstance(error, StorageError)
                if self.reachable:
                    damaged, retry_at = self.latest, time.monotonic() + _RETRY_DAMAGED_SECONDS
                if str(error) != reported:
                    trace = not isinstance(error, Error)
                    logger.error(
                        "staying on release %d: %s", self.current.release, error, exc_info=trace
                    )
                reported = str(error)

    def _recall(self, key: tuple[int, int]) -> Cascade | None:
        with self._lock:
            return self._pinned.get(key)

    def _last_served(self, cause: StorageError) -> Release:
        try:
            return read_release(read(self._registry.store.local, self._served_key), "the mirror")
        except (OSError, DamagedError):
            raise cause from None

    def _note_served(self) -> None:
        store, release = self._registry.store, self._follower.live.release
        if store.local is not store and release is not self._noted:
            with suppress(StorageError):
                store.local.overwrite(self._served_key, write_release(release))
                store.local.sweep()
                self._noted = release
