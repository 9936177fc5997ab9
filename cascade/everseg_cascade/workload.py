"""What a photo's tiles would cost. The server can refuse a photo before its tiles are run."""

from dataclasses import dataclass

from everseg_core.errors import TooLargeError

MAX_TILES = 16_000
"""The hard limit, in or outside a server. This many tiles' logits take several gigabytes."""


@dataclass(frozen=True)
class Workload:
    classes: tuple[str, ...]
    tiles: int
    """The number of tiles. Classes at the same zoom share theirs."""
    passes: float
    """The tiles' total time, in passes of the backbone."""

    def check(self, limit: int, advice: str = "") -> None:
        if self.tiles > limit:
            raise TooLargeError(
                f"the image makes {self.tiles:,} tiles for {', '.join(map(repr, self.classes))}, "
                f"and the limit is {limit:,}; {advice}a larger `scale` makes fewer",
                code="too_many_tiles",
            )
