"""Converting a file's raw values to the 8-bit picture that the networks see."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from everseg_core.arrays import Bools, Bytes
from everseg_core.errors import UnsupportedError
from everseg_core.media.bands import Bands
from everseg_core.media.tones import is_gap, stretch
from everseg_core.options import MAX_CHANNELS, Reading

_DARK = 0.25
"""A stain's median is below this share of its peak. An infrared band's is above it."""


@dataclass(frozen=True, eq=False)
class Raster:
    values: NDArray[Any]
    """(height, width, bands), as stored."""
    bands: Bands
    hidden: Bools | None = None
    """(height, width): the pixels that a GeoTIFF's own mask hides."""

    def picture(self, reading: Reading) -> Image.Image:
        """The 8-bit picture. Transparency is not yet flattened."""
        bands, shown = self.bands, self.shown(reading)
        space = bands.space if shown == bands.default else "L"
        if bands.palette and bands.space == "L" and not (reading.channels or reading.value_range):
            levels = self._painted()
        elif space == "CMYK" and self.values.dtype == np.uint16:
            levels = (self.values[..., shown] >> 8).astype(np.uint8)
        else:
            levels = self._levels(shown, reading.value_range)
        if bands.is_inverted:
            levels = ~levels
        if levels.shape[2] == 2:  # Yellow and cyan are both bright, and add up to white.
            levels = np.dstack([levels[..., 0], levels.max(2), levels[..., 1]])
        if space in {"L", "P"}:
            space = "L" if levels.shape[2] == 1 else "RGB"
        image = Image.frombytes(space, levels.shape[1::-1], levels.tobytes())
        if space in {"L", "RGB"} and (opacity := self._opacity(shown)) is not None:
            mode = "RGBa" if bands.is_premultiplied else "RGBA"
            planes = [*image.convert("RGB").split(), Image.fromarray(opacity)]
            image = Image.merge(mode, planes).convert("RGBA")
        if bands.profile:
            image.info["icc_profile"] = bands.profile
        return image

    def labels(self) -> Image.Image:
        """The raw values as a label image, for masks. No-data reads as 0."""
        bands, count = self.bands, self.values.shape[2]
        if count > Image.getmodebands(bands.space) + (bands.alpha is not None) and count != 3:
            raise UnsupportedError(f"a mask cannot have {count} bands")
        if bands.space not in {"L", "P"} or count >= 3:
            return self.picture(Reading())
        values = np.where(self._gaps((0,)), self.values.dtype.type(0), self.values[..., 0])
        if bands.palette and values.dtype.itemsize == 1:
            image = Image.fromarray(values.astype(np.uint8))
            image.putpalette(bands.palette[:768])
            return image
        if values.dtype not in (np.uint8, np.bool_):
            return Image.fromarray(values.astype(np.float32))  # Exact for any label's value.
        return self.picture(Reading())

    def samples(self) -> NDArray[Any]:
        """(height, width, channels): every channel, with NaN where there is no data."""
        if self.bands.no_data is None or self.bands.space == "P":
            return self._channels
        values = self.values.astype(np.promote_types(self.values.dtype, np.float32))
        values[values == self.bands.no_data] = np.nan
        return values

    def no_data(self, reading: Reading) -> Bools:
        """(height, width): where no channel that is shown has a value."""
        shown = self.shown(reading)
        gaps, opacity = self._gaps(shown), self._opacity(shown)
        return gaps if opacity is None else gaps | (opacity == 0)

    @cached_property
    def _channels(self) -> NDArray[Any]:
        return self._painted() if self.bands.space == "P" else self.values

    def _painted(self) -> Bytes:
        table = np.frombuffer(self.bands.palette or b"", np.uint8).reshape(-1, 3)
        return table.take(self.values[..., 0].astype(np.intp), 0, mode="clip")

    def shown(self, reading: Reading) -> tuple[int, ...]:
        """Like `Bands.shown`, but use the values to decide whether alpha is really a channel."""
        bands, shown = self.bands, self.bands.shown(reading.channels)
        if reading.channels or bands.alpha is None or self._has_transparency:
            return shown
        fourth = self.values[..., bands.alpha]
        if fourth.min() == fourth.max():
            return shown
        if bands.space == "L" and len(shown) < MAX_CHANNELS:
            return (*shown, bands.alpha)
        is_stain = fourth.itemsize > 1 or np.median(fourth) < _DARK * fourth.max()
        if is_stain and bands.is_array and not bands.is_map:
            raise bands.too_many()
        return shown

    def _levels(self, shown: Sequence[int], value_range: Sequence[float]) -> Bytes:
        values, bands = self._channels[..., shown], self.bands
        if values.dtype.kind in "bu" and bands.bits < 8 and bands.space != "P":
            return np.asarray(values.astype(np.uint8) * np.uint8(255 // (2**bands.bits - 1)))
        if values.dtype == np.uint8:
            return values
        gaps = is_gap(values, bands.no_data)
        if (opacity := self._opacity(shown)) is not None:
            gaps |= (opacity == 0)[..., None]
        # Stretch colours together, to keep their balance. Stretch stains one by one, since one may
        # be far dimmer than another.
        if len(shown) >= 3 and not bands.are_planes:
            return stretch(values, gaps, value_range)
        each = range(len(shown))
        return np.dstack([stretch(values[..., n], gaps[..., n], value_range) for n in each])

    def _gaps(self, shown: Sequence[int]) -> Bools:
        values = self.values if self.bands.space == "P" else self.values[..., shown]
        return np.asarray(is_gap(values, self.bands.no_data).all(2))

    def _opacity(self, shown: Sequence[int]) -> Bytes | None:
        if self.bands.alpha in shown or not self._has_transparency:
            return None if self.hidden is None else np.uint8(255) * ~self.hidden
        alpha = np.nan_to_num(self.values[..., self.bands.alpha])
        return np.asarray(np.clip(alpha * np.float32(255 / self._opaque) + 0.5, 0, 255), np.uint8)

    @property
    def _opaque(self) -> int:
        return 1 if self.values.dtype.kind == "f" else int(2**self.bands.bits - 1)

    @cached_property
    def _has_transparency(self) -> bool:
        """Whether alpha is real, with flat, opaque parts. Infrared and stains get that tag too."""
        if self.bands.alpha is None or self.bands.is_premultiplied or self.bands.is_alpha_sure:
            return self.bands.alpha is not None
        band = self.values[..., self.bands.alpha]
        painted = band[band > 0]
        opaque = np.count_nonzero(painted == self._opaque)
        if self.bands.is_map or band.itemsize > 1:  # Here alpha only masks the margins.
            return bool(opaque > painted.size / 2)
        if painted.size <= 0.75 * band.size:  # A cut-out, or a background-subtracted stain.
            return bool(opaque > painted.size / 4 or (painted.size and not np.ptp(painted)))
        if not np.ptp(painted):  # Uniform transparency, or an empty channel's offset.
            return bool(painted[0] > _DARK * self._opaque)
        fades = opaque > band.size / 100 or (opaque and painted.size < band.size)
        return bool(fades and np.median(band) > _DARK * self._opaque)
