"""Where an object's box will be: a Kalman filter of constant velocity, in seconds and pixels."""

import numpy as np
from numpy.typing import NDArray

TrackBox = NDArray[np.float64]
"""x, y, width, height."""

# Standard deviations, in units of the object's own size.
_JITTER = 0.05
_FIRST_SPEED = 3.0
_ACCELERATION = 0.7
"""The drift of the speed in one second."""

_GROWTH = 0.5
_GROWTH_WHEN_HIDDEN = 0.05
"""The share of an observed change of size that is applied, in the open and in a crowd."""


class Motion:
    """One object's filter. Each value is a pair, for x and y, which are filtered separately."""

    def __init__(self, box: TrackBox) -> None:
        self._size, self._centre = box[2:], box[:2] + box[2:] / 2
        self._velocity = np.zeros(2)
        self._variance = np.full(2, (_JITTER * self._scale) ** 2)
        self._speed_variance = np.full(2, (_FIRST_SPEED * self._scale) ** 2)
        self._covariance = np.zeros(2)

    @property
    def box(self) -> TrackBox:
        return np.concatenate([self._centre - self._size / 2, self._size])

    def predict(self, seconds: float) -> None:
        drift = (_ACCELERATION * self._scale) ** 2 * seconds
        self._centre = self._centre + seconds * self._velocity
        spread = self._speed_variance * seconds
        self._variance += seconds * (2 * self._covariance + spread + drift * seconds / 3)
        self._covariance += spread + drift * seconds / 2
        self._speed_variance += drift

    def update(self, box: TrackBox, *, is_crowded: bool) -> None:
        """Correct the state. If `is_crowded`, a change of size is put down to occlusion."""
        change = box[2:] - self._size
        shift = box[:2] + box[2:] / 2 - self._centre
        if is_crowded:  # One side of the box is still the object's own.
            shift -= np.clip(shift, -np.abs(change) / 2, np.abs(change) / 2)
        noise = (_JITTER * self._scale) ** 2 + (change / 2) ** 2
        gain = self._variance / (self._variance + noise)
        speed_gain = self._covariance / (self._variance + noise)
        self._centre = self._centre + gain * shift
        self._velocity += speed_gain * shift
        self._speed_variance -= speed_gain * self._covariance
        self._covariance *= 1 - gain
        self._variance *= 1 - gain
        self._size = self._size + change * (_GROWTH_WHEN_HIDDEN if is_crowded else _GROWTH)

    @property
    def _scale(self) -> float:
        return float(self._size.mean())
