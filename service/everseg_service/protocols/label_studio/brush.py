"""Masks in Label Studio's brush format: a bit stream of runs over an RGBA canvas."""

import numpy as np
from numpy.typing import ArrayLike

from everseg_core.arrays import Bools, Bytes

_CHANNELS = 4
_VALUE_BITS = 8
_LENGTH_BITS = (3, 4, 8, 16)
"""The four bit widths that a run's length may use. This encoder always uses the last."""
_LONGEST_RUN = 2 ** _LENGTH_BITS[-1] // _CHANNELS
"""In pixels."""


def mask_to_brush(mask: Bools) -> list[int]:
    pixels = mask.ravel()
    changes = np.flatnonzero(pixels[1:] != pixels[:-1]) + 1
    starts = np.union1d(changes, np.arange(0, pixels.size, _LONGEST_RUN))
    lengths = np.diff(starts, append=pixels.size) * _CHANNELS
    header = [
        _bits(pixels.size * _CHANNELS, 32),
        _bits(_VALUE_BITS - 1, 5),
        _bits(np.subtract(_LENGTH_BITS, 1), 4).ravel(),
    ]
    runs = [
        np.ones((len(starts), 3), np.uint8),  # The flag for a repeated value, and width 3.
        _bits(lengths - 1, _LENGTH_BITS[-1]),
        _bits(pixels[starts] * 255, _VALUE_BITS),
    ]
    return list(np.packbits(np.concatenate([*header, np.hstack(runs).ravel()])).tobytes())


def _bits(numbers: ArrayLike, width: int) -> Bytes:
    """The bits of each number as (..., width), highest first."""
    octets = np.asarray(numbers, ">u4")[..., None].view(np.uint8)
    return np.unpackbits(octets, axis=-1)[..., -width:]
