"""The release that this replica serves. A request takes one cascade and keeps it to the end."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from cachetools import LRUCache

from everseg_cascade.cascade import Cascade
from everseg_cascade.errors import Error
from everseg_cascade.networks.engine import Engine
from everseg_registry.errors import DamagedError, StorageError
from everseg_registry.loader import Loader
from everseg_registry.registry import Registry
from everseg_registry.release import Release
from everseg_registry.stores import read

logger = logging.getLogger(__name__)

_PINNED_RELEASES = 4
_RETRY_DAMAGED_SECONDS = 5
_SERVED_KEY = "served.json"
"""Beside the mirrored blobs: the release to start on while S3 is away."""


class _Loaded(NamedTuple):
    release: Release
    cascade: Cascade


class LiveRelease:
    def __init__(self, registry: Registry, open_engine: Callable[[Release], Engine]) -> None:
        """Start on the newest release that is whole."""
        self._registry = registry
        self._lock = threading.Lock()
        self._pinned: LRUCache[int, _Loaded] = LRUCache(_PINNED_RELEASES)
        self.latest = 0
        """The highest release number that this replica has seen in the registry."""
        self.reachable = True
        """Whether the registry answered the last poll."""
        try:
            registry.check_present()
            self.latest = registry.latest()
            self._start(self._readable(self.latest), open_engine)
        except StorageError as error:
            release = self._last_served(error)
            logger.warning("starting from the local mirror: %s", error)
            self.latest, self.reachable = release.number, False
            self._start(iter([release]), open_engine)

    @property
    def current(self) -> Cascade:
        return self._live.cascade

    @property
    def engine(self) -> Engine:
        return self._loader.engine

    def release(self, number: int | None) -> Release:
        live = self._live.release
        return live if number in {None, live.number} else self._registry.release(number)

    def cascade(self, number: int | None) -> Cascade:
        """The live cascade, or that of any release. This may read the registry."""
        live = self._live
        if number is None or number == live.release.number:
            return live.cascade
        with self._lock:
            if pinned := self._pinned.get(number):
                return pinned.cascade
        release = self._registry.release(number)
        self.adopt(release)
        with self._lock:
            if number == self._live.release.number:
                return self._live.cascade
            if number not in self._pinned:
                self._pinned[number] = self._load(release)
            return self._pinned[number].cascade

    def adopt(self, release: Release) -> None:
        """Serve `release` from now on, unless a later one is live."""
        if release.number <= self.current.release:
            return
        self._registry.blobs.mirror(release.digests)  # outside the lock: S3 may hang
        with self._lock:
            if release.number > self.current.release:
                self._serve(release)
                logger.info("serving a new release", extra={"release": release.number})

    def refresh(self) -> None:
        """Move to the newest release that is whole, and raise if the very newest is not."""
        self.latest = max(self._registry.latest(), self.latest)
        damage = None
        for number in range(self.latest, self.current.release, -1):
            try:
                self.adopt(self._registry.release(number))
                break
            except StorageError:
                raise
            except Error as error:
                damage = damage or DamagedError(f"release {number} cannot be served: {error}")
        if damage is not None:
            raise damage

    def follow(self, seconds: float, notified: threading.Event, stop: threading.Event) -> None:
        """Look at each notification, and at least this often, until `stop` is set."""
        reported, damaged, retry_at = None, 0, 0.0
        while True:
            notified.wait(seconds)
            notified.clear()
            if stop.is_set():
                return
            try:
                if time.monotonic() >= retry_at or self._registry.latest() > damaged:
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

    def _start(self, releases: Iterator[Release], open_engine: Callable[[Release], Engine]) -> None:
        loader, damage = None, None
        for release in releases:
            self._loader = loader = loader or Loader(self._registry, open_engine(release))
            try:
                self._serve(release)
                return
            except StorageError:
                raise
            except Error as error:
                logger.error("release %d cannot be served: %s", release.number, error)
                damage = damage or error
        raise DamagedError(
            f"no release can be served: {damage or 'none can be read'}; `everseg verify` says more"
        )

    def _readable(self, latest: int) -> Iterator[Release]:
        for number in range(latest, 0, -1):
            try:
                yield self._registry.release(number)
            except StorageError:
                raise
            except Error as error:
                logger.error("release %d cannot be served: %s", number, error)

    def _last_served(self, cause: StorageError) -> Release:
        try:
            return Release.model_validate_json(read(self._registry.store.local, _SERVED_KEY))
        except (OSError, ValueError):
            raise cause from None

    def _serve(self, release: Release) -> None:
        self._live = self._load(release)
        self.latest = max(release.number, self.latest)
        store = self._registry.store
        if store.local is not store:
            with suppress(StorageError):
                store.local.overwrite(_SERVED_KEY, release.model_dump_json().encode())
                store.local.sweep()

    def _load(self, release: Release) -> _Loaded:
        self._registry.blobs.mirror(release.digests)
        return _Loaded(release, self._loader.load(release))
