"""The log of releases."""

import logging
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from everseg_core.errors import NotFoundError
from everseg_registry.blobs import digest_of
from everseg_registry.errors import DamagedError, StorageError
from everseg_registry.formats import read_release, write_release
from everseg_registry.numbered import MAX_NUMBER, NumberedLog
from everseg_registry.release import Release
from everseg_registry.stores import Store

logger = logging.getLogger(__name__)


class _Head(NamedTuple):
    """The newest release file that this process has seen."""

    number: int
    version: str | None
    digest: str


class History:
    def __init__(self, store: Store) -> None:
        self._log = NumberedLog(store, "releases")
        self._head: _Head | None = None
        self._lock = threading.Lock()
        self.rewinds = 0
        """How many times the store has lost a release seen here, as when a backup is restored.

        A release number can then be reused, so any cache keyed by number must include this count.
        """

    def numbers(self) -> list[int]:
        return self._log.numbers()

    def latest(self) -> int:
        """The newest release's number, or 0. After the first call, this costs two look-ups."""
        head = seen = self._head
        if head is not None and self._log.version(head.number) != head.version:
            head = self._look_at(head.number)
        rewound = seen is not None and (head is None or head.digest != seen.digest)
        number = self._log.last() if head is None or rewound else head.number
        if not number:
            if seen is not None:
                raise StorageError(f"the registry at {self._log.store.location} has vanished")
            return 0
        number = self._log.last_from(number)
        if head is None or head.number != number:
            head = self._look_at(number)
        with self._lock:
            if self._head is seen and head is not None:
                self._head = head
                if seen is not None and rewound:
                    self.rewinds += 1
                    logger.warning(
                        "the registry no longer holds release %d as it was, as if a backup had "
                        "been restored; its newest release is %d",
                        seen.number,
                        number,
                    )
        return number

    def read(self, number: int) -> Release:
        key = self._log.key(number)
        missing = NotFoundError(f"there is no release {number}", code="unknown_release")
        if not 0 < number <= MAX_NUMBER:
            raise missing
        try:
            release = read_release(self._log.read(number), key)
        except FileNotFoundError as error:
            raise missing from error
        if release.number != number:
            raise DamagedError(f"{key} is corrupt: it holds release {release.number}")
        return release

    def readable(self, newest: int) -> Iterator[Release]:
        """Yield releases from `newest` back to the first, skipping damaged ones."""
        for number in range(newest, 0, -1):
            try:
                yield self.read(number)
            except (DamagedError, NotFoundError) as error:
                if error.code == "unknown_format":
                    raise

    def append(self, release: Release) -> Release | None:
        """Store a release and return it, or None if another writer took its number first."""
        data = write_release(release)
        if not self._log.create(release.number, data):
            return None
        with suppress(StorageError):  # The release is stored, even if this refresh fails.
            self.latest()
        return read_release(data, self._log.key(release.number))

    def _look_at(self, number: int) -> _Head | None:
        try:
            return _Head(number, self._log.version(number), digest_of(self._log.read(number)))
        except FileNotFoundError:
            return None
