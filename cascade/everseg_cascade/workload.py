"""What a photo's tiles would cost. Whoever asked has a say before any of them is run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from everseg_core.errors import TooLargeError

MAX_TILES = 16_000
"""Anywhere. A class's logits for so many take several gigabytes."""


@dataclass(frozen=True)
class Workload:
    classes: tuple[str, ...]
    tiles: int
    """Classes at one zoom share theirs."""
    passes: float
    """The time that they take, in passes of the backbone."""

    def check(self, limit: int, advice: str = "") -> None:
        if self.tiles > limit:
            raise TooLargeError(
                f"the image makes {self.tiles:,} tiles for {', '.join(map(repr, self.classes))}, "
                f"and the limit is {limit:,}; {advice}a larger `scale` makes fewer",
                code="too_many_tiles",
            )


_vetting: ContextVar[Callable[[Workload], None] | None] = ContextVar("vetting", default=None)


@contextmanager
def vetted_by(vet: Callable[[Workload], None]) -> Iterator[None]:
    """Within the block, `vet` is shown each workload of this thread, and may raise."""
    token = _vetting.set(vet)
    try:
        yield
    finally:
        _vetting.reset(token)


def admit(workload: Workload) -> None:
    if vet := _vetting.get():
        vet(workload)
    workload.check(MAX_TILES)
