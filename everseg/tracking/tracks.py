"""What tracking finds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from everseg.tracking.lines import Crossing, Line
from everseg_core.answers import Instances
from everseg_core.base_model import ImmutableModel


class Track(ImmutableModel):
    """One object, from its first sighting to its last."""

    file: str
    track: int
    """The track's id: from 1 in each video, in order of appearance."""
    label: str
    first_seconds: float
    last_seconds: float
    crossings: list[Crossing]


@dataclass(frozen=True)
class Totals:
    objects: Mapping[str, int]
    """The number of tracks of each label."""
    crossings: Mapping[tuple[int, int, str], int]
    """The number of crossings, by line, direction and label."""
    untracked: Mapping[str, int]
    """Sightings of each label that joined no track, in frames too far apart to call flickers."""

    def counted(self) -> str:
        """The track counts as text, such as "4 car, 1 bus"."""
        return _listed(self.objects)

    def crossed(self, number: int, line: Line) -> str:
        """A line's crossings as text, such as "2 car down; 0 up"."""
        dx, dy = line.x2 - line.x1, line.y2 - line.y1
        names = ("down", "up") if abs(dx) >= abs(dy) else ("left", "right")
        names = names if (dx if abs(dx) >= abs(dy) else dy) > 0 else (names[1], names[0])
        ways = []
        for direction, name in zip((1, -1), names, strict=True):
            own = {key[2]: n for key, n in self.crossings.items() if key[:2] == (number, direction)}
            ways.append(f"{_listed(own)} {name}")
        return "; ".join(ways)


@dataclass(frozen=True)
class TrackedFrame:
    answer: Instances
    """The frame's answer without flickers. Each instance has its `track` and that track's class."""
    ended: Sequence[Track]
    totals: Totals
    """The running totals up to this frame."""
    is_last: bool


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {label}" for label, count in sorted(counts.items())) or "0"
