"""Tone mapping: samples of any bit depth to 8-bit levels.

Sensors rarely use their whole range, so the range in use (the "band") is stretched from black to
white. Hot pixels and specks of dust do not widen it. A dark field looks the same at any camera
offset, and its haze stays dark. A field of pure noise is not stretched.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from everseg_core.arrays import Bools, Bytes, Floats

_FEW_STRAYS = 16
_STRAY_SHARE = 0.001
"""Hot and dead pixels are at most this share of an image, or `_FEW_STRAYS` in a small one."""
_FENCE = 0.5
"""Hot and dead pixels lie more than this many band widths outside the band."""
_DARK_FIELD = (0.3, 0.45)
"""The median's place in the band: a dark field below the first, a lit scene above the second."""
_FAR_FROM_ZERO = (0.25, 0.4)
"""A lit scene's minimum over its maximum. Across this range, black moves from 0 to the minimum."""
_BORDER_OFFSET = 0.9
"""Zeros are padding if the other values' minimum is at least this share of their maximum."""
_CAMERA_OFFSET = 0.5
"""In a noisy image they are also padding if that minimum is at least this share of the median."""

_SPECK_PIXELS = 150
_SPECK_SHARE = 0.002
"""Specks are at most this share of an image, or `_SPECK_PIXELS` in a small one."""
_SPECK_BRIGHTNESS = 3
"""Specks are at least this many times as far above the background as the objects are."""
_SPECK_HALO = 5
_SPECK_ROUNDS = 3

_MIN_SIDE = 16
"""A smaller image has too few pixels to estimate its noise."""
_PEAK = (6.0, 8.0)
"""The peak, in background deviations: empty below the first, with objects above the second."""
_CROWD = (1.0, 1.6)
"""The field's deviation over pixel noise: empty below the first, crowded above the second."""
_WIDTH = (0.06, 0.12)
_WHITE = (0.93, 0.97)
"""Surface grain, unlike noise, has a wide band (`_WIDTH`) and similar neighbours (`_WHITE`)."""
_BACKGROUND = 8 / 255
"""An empty field, or the haze of a dark one, takes this share of the levels."""
_MIN_CAMERA_RANGE = 4096
_LIT = 2500
_LIT_SHARE = 0.25
"""An empty field is bright above `_LIT` counts, or this on a 0-1 scale: no offset is so high."""
_LIT_LEVEL = 0.8
_HAZE_DEVIATIONS = 2.5
_ABOVE_HAZE = (2.0, 3.0)
"""Objects' brightness over the background's: shadows below the first, haze above the second."""
_NO_HAZE = (0.0, 0.0)
_SAMPLES = 256
"""Pixels sampled along each side, for statistics of the background."""


def is_gap(values: NDArray[Any], no_data: float | None = None) -> Bools:
    """Find no-data pixels: the declared value, NaN, or the extremes of the float range."""
    is_float = values.dtype.kind == "f"
    with np.errstate(over="ignore", invalid="ignore"):
        gaps = ~(np.abs(values) < np.float64(1e38)) if is_float else np.zeros(values.shape, bool)
        return np.asarray(gaps if no_data is None else gaps | (values == no_data))


def stretch(
    values: NDArray[Any], gaps: Bools | None = None, value_range: Sequence[float] = ()
) -> Bytes:
    """Map (height, width[, colours]) to 8 bits, with one band for all colours. Gaps are black."""
    gaps = is_gap(values) if gaps is None else gaps
    with np.errstate(over="ignore", invalid="ignore"):
        levels = np.array(values, np.float32, order="C")
    if value_range:
        (low, high), haze = value_range, _NO_HAZE
    else:
        low, high, haze = _tones(levels, ~gaps)
    levels[gaps] = low
    np.clip(levels, low, high, out=levels)
    levels -= low
    levels *= min(255 / (high - low), 1e38) if high > low else 0
    if haze != _NO_HAZE:  # Two straight lines, which meet at the haze's top.
        top, shown = 255 * haze[0], 255 * haze[1]
        levels = np.maximum(
            levels * (shown / top), 255 - (255 - levels) * (255 - shown) / (255 - top)
        )
    return np.rint(levels, out=levels).astype(np.uint8)


def _tones(levels: Floats, known: Bools) -> tuple[float, float, tuple[float, float]]:
    """Return the black point, the white point and the result of `_haze`."""
    low, high = _band(levels, known)
    if low == 0 and np.count_nonzero(filled := known & (levels != 0)) > np.count_nonzero(known) / 2:
        inner = _band(levels, filled)
        if inner[0] < inner[1] and _is_padded(levels, filled, *inner):
            known, (low, high) = filled, inner
    if low == high:
        return min(low, 0), high, _NO_HAZE
    if min(levels.shape[:2]) < _MIN_SIDE:
        return _black(levels, known, low, high), high, _NO_HAZE
    known, (low, high) = _without_specks(levels, known, (low, high))
    camera = 1 if high <= 1 else max(2 ** math.ceil(math.log2(high)), _MIN_CAMERA_RANGE)
    if not (emptiness := _Scene.of(levels, known, low, high).emptiness((high - low) / camera)):
        black = _black(levels, known, low, high)
        return black, high, _haze(levels, known, black, high)
    span = (high - low) / _BACKGROUND**emptiness
    if low > (_LIT_SHARE if high <= 1 else _LIT):
        low -= _LIT_LEVEL * (span - (high - low))
    return low, low + span, _NO_HAZE


def _is_padded(levels: Floats, filled: Bools, low: float, high: float) -> bool:
    """Whether the zeros around `filled` are padding. A drawing has no noise, and true black."""
    if low >= _BORDER_OFFSET * high:
        return True
    if low < _CAMERA_OFFSET * _median(levels, filled):
        return False
    is_noisy = filled[:, 1:] & (levels[:, 1:] != levels[:, :-1])
    return bool(np.count_nonzero(is_noisy) > np.count_nonzero(filled) / 2)


def _black(levels: Floats, known: Bools, low: float, high: float) -> float:
    """The black point: a dark field's minimum is the camera's offset, but a lit scene's is grey."""
    if low <= 0:
        return low
    is_dark = np.interp((_median(levels, known) - low) / (high - low), _DARK_FIELD, (1, 0))
    return low * float(max(is_dark, np.interp(low / high, _FAR_FROM_ZERO, (0, 1))))


def _haze(levels: Floats, known: Bools, low: float, high: float) -> tuple[float, float]:
    """The top of a dark field's haze, and the level to map it to, as shares of the band."""
    shares = (levels[_grid(levels)][known[_grid(levels)]] - low) / (high - low)
    if levels.ndim == 3 or not shares.size:  # Colour photos have shadows instead.
        return _NO_HAZE
    below, middle = np.quantile(shares, [0.16, 0.5])
    # Rounded, so that a hot pixel does not change it.
    top = round(float(middle + _HAZE_DEVIATIONS * (middle - below)), 2)
    if below in (0, middle) or top <= _BACKGROUND or not (objects := shares[shares > top]).size:
        return _NO_HAZE
    shown = float(np.interp(np.median(objects) / top, _ABOVE_HAZE, (top, _BACKGROUND)))
    return (top, round(shown, 2)) if shown < top < 1 else _NO_HAZE


def _band(levels: Floats, known: Bools) -> tuple[float, float]:
    """The lowest and highest values, ignoring rare, isolated outliers."""
    if not (values := levels[known]).size:
        return 0, 0
    few = min(max(int(_STRAY_SHARE * values.size), _FEW_STRAYS), values.size // 100)
    values.partition([few, values.size - 1 - few])
    low, high = float(values[few]), float(values[-1 - few])
    lowest, highest = values[: few + 1], values[-1 - few :]
    if lowest.min() < low - _FENCE * (high - low) or highest.max() > high + _FENCE * (high - low):
        # A small, bright object on a dark field is not an outlier.
        low = min(low, -_brightest_patch(np.where(known, -levels, -np.inf)))
        high = max(high, _brightest_patch(np.where(known, levels, -np.inf)))
    fence = np.float64(_FENCE * (high - low) or np.inf)
    return float(lowest[lowest >= low - fence].min()), float(highest[highest <= high + fence].max())


def _brightest_patch(levels: Floats) -> float:
    """The highest minimum of any 3 x 3 patch."""
    for _ in range(2):
        levels = np.minimum(np.minimum(levels[:-2], levels[1:-1]), levels[2:]).swapaxes(0, 1)
    return float(levels.max(initial=-np.inf))


def _without_specks(
    levels: Floats, known: Bools, band: tuple[float, float]
) -> tuple[Bools, tuple[float, float]]:
    """The valid pixels and their band, without bright specks. A lone bright spot is kept."""
    import cv2  # large, and a client needs it for nothing else

    def brighter_than(share: float, high: float, among: Bools) -> Bools:
        bright = among & (levels > ground + share * (high - ground))
        return np.asarray(np.atleast_3d(bright).any(2))

    ground, rest, (_, high) = _median(levels, known), known, band
    most = max(_SPECK_SHARE * math.prod(levels.shape[:2]), _SPECK_PIXELS)
    specks = np.zeros(levels.shape[:2], bool)
    for _ in range(_SPECK_ROUNDS):  # Specks differ in brightness.
        specks |= brighter_than(1 / _SPECK_BRIGHTNESS, high, rest)
        if (area := np.count_nonzero(specks)) > most:
            break
        halo = cv2.dilate(specks.view(np.uint8), np.ones((2 * _SPECK_HALO + 1,) * 2)) > 0
        rest = known & ~(halo if levels.ndim == 2 else halo[..., None])
        low, high = _band(levels, rest)
        if low == high or not _Scene.of(levels, rest, low, high).has_objects:
            break
        if np.count_nonzero(brighter_than(1 / _SPECK_BRIGHTNESS, high, rest)) > 2 * area:
            return rest, (low, high)
    return known, band


class _Scene(NamedTuple):
    """Statistics of a field after uneven lighting is removed, in band widths."""

    noise: float
    """The deviation from pixel to pixel."""
    deviation: float
    """The deviation of the smoothed field."""
    ground: float
    """The deviation of its background alone. It is a median, which objects hardly raise."""
    peak: float
    """The largest distance of the smoothed field from its background."""
    whiteness: float
    """The mean step between neighbours, over that between pixels two apart. 1 for sensor noise."""

    @classmethod
    def of(cls, levels: Floats, known: Bools, low: float, high: float) -> "_Scene":
        import cv2

        shares = np.where(known, levels, np.float32(_median(levels, known))).clip(low, high)
        shares = (shares - np.float32(low)) / np.float32(high - low)
        if levels.ndim == 3:
            shares, known = shares.mean(2), np.asarray(known.all(2))
        grid = _grid(shares)
        near, far = (
            np.abs(shares[:, n:][grid] - shares[:, :-n][grid])[known[:, n:][grid]] for n in (1, 2)
        )
        if not (near.size and far.any() and known[grid].any()):
            return cls(0, 1, 1, 1, 1)
        smooth = np.asarray(cv2.blur(shares, (3, 3)), np.float32)
        smooth -= _lighting(smooth, known)
        sampled = smooth[grid][known[grid]]
        deviation = math.sqrt(math.pi / 2) * float(np.abs(sampled).mean())
        peak = float(np.abs(smooth).max(initial=0, where=known))
        step = float(far.mean())  # Demosaicing and resampling make neighbours alike.
        noise = math.sqrt(math.pi) / 2 * step
        # The floor is for fields of very few counts, whose median is far below their peaks.
        ground = max(1.4826 * float(np.median(np.abs(sampled - np.median(sampled)))), noise / 2)
        return cls(noise, deviation, min(ground, deviation), peak, float(near.mean()) / step)

    def emptiness(self, width: float) -> float:
        """1 for noise and mottle alone, and 0 for a field with anything in it.

        `width` is the band's share of the camera's range.
        """
        if not (self.noise and self.deviation):
            return 0
        by_peak = np.interp(self.peak / self.ground, _PEAK, (1, 0))
        by_crowd = np.interp(self.deviation / self.noise, _CROWD, (1, 0))
        is_narrow, is_white = (
            np.interp(width, _WIDTH, (1, 0)),
            np.interp(self.whiteness, _WHITE, (0, 1)),
        )
        return float(min(by_peak, by_crowd, max(is_narrow, is_white)))

    @property
    def has_objects(self) -> bool:
        """Whether a peak stands well above the noise. Haze has no such peak."""
        is_peaked = self.peak > _PEAK[1] * self.deviation
        return self.peak > (_PEAK[1] if is_peaked else 2 * _PEAK[1]) * self.noise


def _lighting(values: Floats, known: Bools) -> Floats:
    """The polynomial surface that fits best: vignetting, and a slope."""
    rows, columns = (
        np.vander(np.linspace(-1, 1, length, dtype=np.float32), 3) for length in values.shape
    )
    grid = _grid(values)
    terms = np.einsum("yi,xj->yxij", rows[grid[0]], columns[grid[1]])[known[grid]]
    weights = np.linalg.lstsq(terms.reshape(-1, 9), values[grid][known[grid]])[0]
    return np.asarray(rows @ weights.reshape(3, 3) @ columns.T, np.float32)


def _median(levels: Floats, known: Bools) -> float:
    sampled = levels[_grid(levels)][known[_grid(levels)]]
    return float(np.median(sampled if sampled.size else levels[known]))


def _grid(values: NDArray[Any]) -> tuple[slice, ...]:
    return tuple(slice(None, None, max(length // _SAMPLES, 1)) for length in values.shape[:2])
