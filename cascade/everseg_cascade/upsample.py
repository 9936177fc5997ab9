"""From patch logits to run-length masks at the photo's size, a strip of columns at a time.

No full-size array ever exists, so memory does not grow with the photo, and a class costs nothing
in the strips that it does not reach.
"""

from collections.abc import Sequence

import numpy as np

from everseg_cascade.arrays import Bools, Floats, Ints
from everseg_cascade.claims import Verdict
from everseg_cascade.fusion import Rule
from everseg_cascade.images import Size
from everseg_cascade.rle import Rle

_STRIP_PIXELS = 2**17


def upsample(
    verdicts: Sequence[Verdict], grid: tuple[int, int], size: Size, rule: Rule
) -> list[Rle]:
    """One mask a verdict: logits and ranks are interpolated bilinearly, then `rule` decides."""
    down, across = _bilinear(grid[0], size.height).T, _bilinear(grid[1], size.width)
    # (width, rows) each. Class by class, so that no class's rounding depends on the others.
    logits = [across @ verdict.logits.reshape(grid).T for verdict in verdicts]
    ranks = [across @ verdict.rank.reshape(grid).T for verdict in verdicts]
    edges: list[list[Ints]] = [[] for _ in verdicts]
    step = max(_STRIP_PIXELS // size.height, 1)
    for left in range(0, size.width, step):
        strip = slice(left, left + step)
        active = [index for index, values in enumerate(logits) if values[strip].max() > 0]
        if not active:
            continue
        held = rule(*(_tall([f[i][strip] for i in active], down) for f in (logits, ranks)))
        for index, pixels in zip(active, held, strict=True):
            edges[index].append(_edges(pixels) + left * size.height)
    return [Rle.from_edges(parts, size) for parts in edges]


def _tall(strips: Sequence[Floats], down: Floats) -> Floats:
    """Strips of (columns, rows) to (strips, columns * height)."""
    pixels = np.empty((len(strips), len(strips[0]), down.shape[1]), np.float32)
    for strip, out in zip(strips, pixels, strict=True):
        np.matmul(strip, down, out=out)
    return pixels.reshape(len(strips), -1)


def _edges(pixels: Bools) -> Ints:
    """Where each run starts and ends."""
    return np.flatnonzero(np.diff(pixels, prepend=False, append=False))


def _bilinear(source: int, target: int) -> Floats:
    """(target, source) weights, with pixel centres aligned."""
    centres = np.clip((np.arange(target) + 0.5) * source / target - 0.5, 0, source - 1)
    return np.asarray(np.maximum(1 - np.abs(centres[:, None] - np.arange(source)), 0), np.float32)
