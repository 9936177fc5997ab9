"""Following a registry's newest intact release, or an alias, for a server or a `Model`."""

import logging
import threading
from collections.abc import Iterator
from typing import NamedTuple

from everseg_cascade.cascade import Cascade
from everseg_core.errors import Error
from everseg_registry.errors import DamagedError, StorageError
from everseg_registry.loader import Loader
from everseg_registry.registry import Registry
from everseg_registry.release import Release

logger = logging.getLogger(__name__)


class Loaded(NamedTuple):
    release: Release
    cascade: Cascade


class Follower:
    """Holds the live release. Read `live` once a request: it is swapped, never modified."""

    def __init__(
        self,
        registry: Registry,
        loader: Loader,
        alias: str | None = None,
        start_on: Release | None = None,
    ) -> None:
        """`start_on` is a release to serve without contacting the registry, which may be down."""
        self.alias = alias
        self._registry, self._loader = registry, loader
        self._lock = threading.Lock()
        self._rewinds: int | None = None
        """`History.rewinds` when `live` was last known to be in the history."""
        self._live = None if start_on is None else Loaded(start_on, loader.load(start_on))
        self.latest = 0 if start_on is None else start_on.number
        """The newest release's number, when the registry was last asked."""
        self.alias_release = self.latest
        """The release that the alias named then."""
        if start_on is None:
            registry.check_present()
            try:
                self.refresh()
            except DamagedError as error:
                if self._live is None:
                    raise DamagedError(f"{error}; `everseg verify` says more") from error
                logger.error("starting on release %d: %s", self.live.release.number, error)

    @property
    def live(self) -> Loaded:
        assert self._live is not None
        return self._live

    def refresh(self) -> None:
        """Load the target release, or the newest intact one. Raise if the target is damaged."""
        while True:
            self.latest, before = self._registry.latest(), self._live
            rewinds, damage = self._registry.history.rewinds, None
            after = before
            for number in self._candidates(before, rewinds):
                try:
                    after = self._load(number, before)
                    break
                except StorageError:
                    raise
                except Error as error:
                    damage = damage or _unservable(number, error)
                    if before is not None and number == before.release.number:
                        break  # The live release is damaged in the store, but intact in memory.
            with self._lock:  # Lock only the swap, since a download may hang.
                if self._live is not before:
                    continue
                self._live = after
                if damage is None or after is not before:
                    self._rewinds = rewinds
            if before is not None and after is not None and after is not before:
                logger.info("serving a new release", extra={"release": after.release.number})
            if damage is not None:
                raise damage
            return

    def _candidates(self, live: Loaded | None, rewinds: int) -> Iterator[int | str]:
        """The releases to try, best first."""
        is_in_history = live is not None and rewinds == self._rewinds
        if self.alias is None:
            yield from range(self.latest, live.release.number if live and is_in_history else 0, -1)
            return
        target = self._registry.aliases.get(self.alias)
        self.alias_release = target.release
        if not (live and target.digest == live.release.digest):
            yield self.alias

    def _load(self, which: int | str, live: Loaded | None) -> Loaded:
        release = self._registry.release(which)
        if live is not None and release.digest == live.release.digest:
            return live
        return Loaded(release, self._loader.load(release))


def _unservable(which: int | str, error: Error) -> Error:
    if error.code in {"unknown_alias", "bad_parameter", "no_cuda"}:
        return error  # The caller's mistake, and no damage to the release.
    return DamagedError(f"release {which} cannot be served: {error}")
