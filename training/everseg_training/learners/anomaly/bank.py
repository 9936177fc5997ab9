"""A coreset of good patches, built from any number of photos in bounded memory."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from everseg_core.arrays import Floats, Ints

_BANK_BYTES = 768 * 1024
_MAX_PATCHES = 2048
_AT_ONCE = 40_000
"""The most patches held at a time. At this count they are reduced to a coreset."""
_DIMENSIONS = 64
"""Distances are measured in a random projection to this many dimensions."""


class Bank(NamedTuple):
    patches: Floats
    """(count, width)"""
    folds: Ints
    """(count,): the fold of each patch's photo."""


def fill_bank(photos: Iterable[tuple[Floats, int]], seed: int) -> Bank:
    """Build the bank from each photo's whitened patches and its fold."""
    waiting: list[Bank] = []
    for patches, fold in photos:
        waiting.append(Bank(patches, np.full(len(patches), fold)))
        if sum(len(one.folds) for one in waiting) >= _AT_ONCE:
            waiting = [_coreset(waiting, seed)]
    return _coreset(waiting, seed)


def _coreset(parts: list[Bank], seed: int) -> Bank:
    """Greedy farthest-point sampling, which keeps rare appearances."""
    patches, folds = map(np.concatenate, zip(*parts, strict=True))
    count, width = patches.shape
    axes = np.random.default_rng(seed).standard_normal((width, _DIMENSIONS), np.float32)
    short = patches @ axes
    squares, nearest, taken = (short * short).sum(1), np.full(count, np.inf, np.float32), [0]
    while len(taken) < min(_MAX_PATCHES, _BANK_BYTES // width, count):
        last = taken[-1]
        np.minimum(nearest, squares + squares[last] - 2 * (short @ short[last]), out=nearest)
        nearest[last] = -np.inf
        taken.append(int(nearest.argmax()))
    return Bank(patches[taken], folds[taken])
