"""`track`, in this process or through a server."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from everseg._streams import answers_to
from everseg.bulk.sources import list_videos
from everseg.tracking.lines import Line
from everseg.tracking.tracks import Track
from everseg_core.answers import Instances
from everseg_core.errors import Error, ParameterError


class Tracking(Iterator[Instances]):
    """An iterator over a video's answers, one a frame, whose instances each have a `track`.

    Frames are computed on demand. Reading `tracks` or `counts` first consumes all that are left.
    """

    def __init__(
        self,
        video: str | os.PathLike[str],
        lines: Iterable[Sequence[float] | str],
        stride: int,
        instances: Callable[..., Instances],
        threads: int,
    ) -> None:
        if stride < 1:
            raise ParameterError("stride must be at least 1")
        file, checked = os.fspath(video), [Line.checked(line) for line in lines]
        if Path(file).is_dir():
            raise ParameterError(f"{file}: give one video, not a folder")
        sources = list_videos([file], stride)
        self._ended: list[Track] = []
        answers = answers_to(sources, partial(instances, doubtful=True), threads)
        self._frames = self._follow(file, checked, answers)

    def __next__(self) -> Instances:
        return next(self._frames)

    @property
    def tracks(self) -> list[Track]:
        """Every track, as in `tracks.json`."""
        for _ in self:
            pass
        return sorted(self._ended, key=lambda track: track.track)

    @property
    def counts(self) -> dict[str, int]:
        """The number of tracks of each label."""
        return dict(Counter(track.label for track in self.tracks))

    def _follow(
        self, file: str, lines: Sequence[Line], answers: Iterable[Instances]
    ) -> Iterator[Instances]:
        from everseg.tracking.tracker import Tracker  # SciPy is slow to load

        def frames() -> Iterator[tuple[None, Instances, float]]:
            try:
                for answer in answers:
                    yield None, answer, answer.seconds or 0
            except Error as error:  # Raised after the frames that the tracker still holds.
                failures.append(error)

        failures: list[Error] = []
        for _, frame in Tracker[None](file, lines).follow(frames()):
            self._ended += frame.ended
            yield frame.answer
        if failures:
            raise failures[0]
