"""A log of numbered files. Each number can be created only once, so writers need no lock.

<folder>/00000001.json
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from everseg_registry.errors import DamagedError
from everseg_registry.stores import Store, read

T = TypeVar("T")

MAX_NUMBER = 99_999_999

_KEY = re.compile(r"(.+)/([0-9]{8})\.json")


@dataclass(frozen=True)
class NumberedLog:
    store: Store
    folder: str

    def key(self, number: int) -> str:
        return f"{self.folder}/{number:08}.json"

    def numbers(self) -> list[int]:
        """The entry numbers, in order. On S3, this listing costs as much as ten look-ups."""
        return numbers_by_folder(self.store, self.folder).get(self.folder, [])

    def last(self) -> int:
        """The last entry number, or 0 for an empty log."""
        return max(self.numbers(), default=0)

    def last_from(self, known: int) -> int:
        """The last number, found by one look-up for each entry after `known`."""
        while self.has(known + 1):
            known += 1
        return known

    def has(self, number: int) -> bool:
        return self.store.exists(self.key(number))

    def version(self, number: int) -> str | None:
        """A token that changes when the entry is rewritten or restored from a backup."""
        return self.store.version(self.key(number))

    def read(self, number: int) -> bytes:
        """Read an entry. Raises `FileNotFoundError` if there is none."""
        return read(self.store, self.key(number))

    def parse(self, number: int, parser: Callable[[bytes], T]) -> T:
        """Read and parse an entry. Raises `DamagedError` if it is missing or corrupt."""
        try:
            return parser(self.read(number))
        except FileNotFoundError as error:
            raise DamagedError(f"{self.key(number)} is missing") from error
        except (ValueError, TypeError) as error:
            raise DamagedError(f"{self.key(number)} is corrupt") from error

    def create(self, number: int, content: bytes) -> bool:
        """Create an entry. Return False if another writer took this number first."""
        return self.store.create(self.key(number), content)

    def rewrite(self, number: int, content: bytes) -> None:
        """Overwrite an entry. Use this only to erase forgotten examples."""
        self.store.overwrite(self.key(number), content)


def numbers_by_folder(store: Store, parent: str) -> dict[str, list[int]]:
    """The sorted entry numbers of every log at or under `parent`, from one listing."""
    logs: dict[str, list[int]] = {}
    for match in filter(None, map(_KEY.fullmatch, store.keys(parent))):
        logs.setdefault(match[1], []).append(int(match[2]))
    return logs
