"""When each frame of a video is shown, and which of its packets never became a frame."""

import math

_MAX_WAITING = 64
"""No decoder holds back this many packets."""


class Timeline:
    """Converts timestamps in the stream's ticks to seconds that start at 0 and always rise."""

    def __init__(
        self, tick: float, duration: float, *, reordered: int | None, one_to_one: bool
    ) -> None:
        """`tick` and `duration` (of a typical frame) are in seconds.

        `reordered` is None if frames have timestamps. Otherwise it is the decoder's reorder depth,
        and frames take their packets' timestamps in order. With `one_to_one`, a packet that gives
        neither a frame nor an error also counts as lost.
        """
        self._tick, self._duration = tick, duration
        self._reordered, self._one_to_one = reordered, one_to_one
        self._waiting: list[tuple[float, bool]] = []
        """Packets with no frame yet: each one's timestamp, and whether decoding it failed."""
        self._unstamped_failures = 0
        self._stamp = -math.inf
        self._seconds: float | None = None
        self._offset = 0.0

    def expect(self, pts: int | None, dts: int | None, *, failed: bool) -> None:
        """Record a packet that was sent to the decoder."""
        stamp = pts if self._reordered is None else dts
        if stamp is None:
            self._unstamped_failures += failed
            return
        self._waiting.append((stamp, failed))
        # Drop the oldest packet, which will never give a frame. Keep failures, to report them.
        if len(self._waiting) > _MAX_WAITING and not self._waiting[-_MAX_WAITING - 1][1]:
            del self._waiting[-_MAX_WAITING - 1]

    def show(self, pts: int | None, *, interlaced: bool) -> list[float]:
        """Record a decoded frame. Return the times of the frames lost before it, then its own."""
        stamp: float | None = pts
        if self._reordered is not None:
            turns = [stamp for stamp, failed in self._waiting if not failed]
            stamp = turns[-self._reordered - 1 :][0] if turns else None
        # In interlaced video, each field may have its own packet.
        self._one_to_one &= not interlaced
        return [*self._lost(self._stamp if stamp is None else stamp), self._time(stamp)]

    def finish(self) -> list[float]:
        """The times of the frames lost after the last decoded one."""
        return self._lost(math.inf)

    def _lost(self, until: float) -> list[float]:
        passed = sorted(packet for packet in self._waiting if packet[0] <= until)
        self._waiting = [packet for packet in self._waiting if packet[0] > until]
        # A recording may begin between two key frames, and then shows nothing up to the second.
        has_begun = self._seconds is not None or any(failed for _, failed in passed)
        expected = self._one_to_one and has_begun
        stamps: list[float | None] = [None] * self._unstamped_failures
        stamps += [
            stamp
            for stamp, failed in passed
            if stamp < until and (failed or (expected and stamp > self._stamp))
        ]
        self._unstamped_failures = 0
        return [self._time(stamp) for stamp in stamps]

    def _time(self, stamp: float | None) -> float:
        following = 0.0 if self._seconds is None else self._seconds + self._duration
        if stamp is not None:
            seconds = stamp * self._tick + self._offset
            # Clocks start anywhere, and start again where two recordings were joined.
            if self._seconds is None or seconds <= self._seconds:
                self._offset += following - seconds
            else:
                following = seconds
            self._stamp = stamp
        self._seconds = following
        return following
