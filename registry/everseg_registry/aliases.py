"""Names for releases, such as `production`.

aliases/<name>/00000003.json    a move; the highest says where the alias is
"""

import re
from datetime import UTC, datetime

from everseg_core.base_model import ImmutableModel
from everseg_core.errors import ConflictError, NotFoundError, ParameterError
from everseg_registry.errors import DamagedError
from everseg_registry.numbered import NumberedLog, numbers_by_folder
from everseg_registry.release import Digest, Release
from everseg_registry.stores import Store

_NAME = re.compile(r"[a-z0-9](?:[a-z0-9._-]{0,62}[a-z0-9])?")
_NUMBER = re.compile(r"[0-9._]+")


class Alias(ImmutableModel):
    """An alias after one move."""

    name: str
    release: int
    digest: Digest
    """The release's digest, which detects a different release under the same number."""
    previous: int | None
    """The release that the alias pointed to before."""
    time: datetime
    note: str


class AliasList(ImmutableModel):
    aliases: list[Alias]


def alias_name(name: str) -> str:
    """Validate an alias and return it in lower case, as it is stored."""
    if not _NAME.fullmatch(key := name.strip().lower()) or _NUMBER.fullmatch(key):
        raise ParameterError(
            f"{name[:80]!r} cannot be an alias: use 1 to 64 letters a to z and digits, with `.`, "
            "`-` or `_` between them, and never a number"
        )
    return key


class Aliases:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._moves: dict[str, int] = {}
        """The number of the last move seen for each alias, which saves a listing."""

    def names(self) -> list[str]:
        folders = numbers_by_folder(self._store, "aliases")
        return sorted(filter(_NAME.fullmatch, (name.removeprefix("aliases/") for name in folders)))

    def get(self, name: str) -> Alias:
        name = alias_name(name)
        if not (move := self._last_move(name)):
            raise NotFoundError(f"there is no alias {name!r}", code="unknown_alias")
        return self._read(name, move)

    def move(self, name: str, target: Release, if_previous: int | None, note: str) -> Alias:
        """Point an alias at `target`. With `if_previous`, it must be at that release (0 if new)."""
        name = alias_name(name)
        while True:
            move = self._last_move(name)
            try:
                before = self._read(name, move) if move else None
            except DamagedError:
                before = None  # Moving a damaged alias repairs it.
            previous = None if before is None else before.release
            if if_previous is not None and if_previous != (previous or 0):
                place = "does not exist" if previous is None else f"is at release {previous}"
                message = f"nothing was changed: the alias {name!r} {place}"
                raise ConflictError(message, code="stale_alias")
            if before is not None and before.digest == target.digest:
                return before
            alias = Alias(
                name=name,
                release=target.number,
                digest=target.digest,
                previous=previous,
                time=datetime.now(UTC),
                note=note,
            )
            if self._log(name).create(move + 1, alias.model_dump_json().encode()):
                return alias

    def _log(self, name: str) -> NumberedLog:
        return NumberedLog(self._store, f"aliases/{name}")

    def _last_move(self, name: str) -> int:
        log, seen = self._log(name), self._moves.get(name, 0)
        if move := log.last_from(seen if seen and log.has(seen) else log.last()):
            self._moves[name] = move
        return move

    def _read(self, name: str, move: int) -> Alias:
        return self._log(name).parse(move, Alias.model_validate_json)
