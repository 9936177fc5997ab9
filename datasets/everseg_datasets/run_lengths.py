"""Run-length masks, decoded with their lengths checked: pycocotools trusts them, and may crash."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pycocotools import mask as coco

from everseg_core.arrays import Bools
from everseg_core.errors import UnreadableError
from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Size
from everseg_datasets.shapes import Runs


@dataclass(frozen=True)
class CocoRuns:
    """Runs down the columns, starting with background, as a list or as COCO's compressed text."""

    counts: Sequence[int] | str
    title: str = "its RLE"
    """The mask's name in messages."""

    def rle(self, size: Size) -> Runs:
        runs = _text_to_runs(self.counts) if isinstance(self.counts, str) else list(self.counts)
        _check(runs, size, self.title)
        return _encode(runs or [], size)

    def steps(self, size: Size) -> float:
        return len(self.counts) / 4


def checked_rle(mask: Rle, size: Size) -> Rle:
    """Validate an untrusted RLE, so that it is safe to decode."""
    if mask.size != size[::-1]:
        raise UnreadableError(
            f"a mask's size must be [{size.height}, {size.width}], as the image's"
        )
    return Rle(size=mask.size, counts=CocoRuns(mask.counts, "a mask").rle(size)["counts"].decode())


def complement(rle: Runs) -> Runs:
    counts = rle["counts"]
    runs = _text_to_runs(counts if isinstance(counts, str) else counts.decode()) or []
    return _encode([0, *runs], Size(*rle["size"][::-1]))


def rows_to_mask(runs: Sequence[int], size: Size) -> Bools:
    """Decode CVAT's RLE, which runs along the rows and starts with background."""
    _check(runs, size, "its RLE")
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(size.height, size.width)


def _check(runs: Sequence[int] | None, size: Size, title: str) -> None:
    if runs is None or min(runs, default=0) < 0:
        raise UnreadableError(f"{title} is malformed")
    if sum(runs) != size.width * size.height:
        raise UnreadableError(
            f"{title} covers {sum(runs):,} pixels, "
            f"but {size.width}x{size.height} is {size.width * size.height:,}"
        )


def _encode(runs: list[int], size: Size) -> Runs:
    # pycocotools stops merging at an empty run, so those after the first are folded away.
    folded = runs[:1]
    for position, run in enumerate(runs[1:], 1):
        if run and position % 2 == len(folded) % 2:
            folded.append(run)
        else:
            folded[-1] += run
    rle: Runs = coco.frPyObjects({"size": size[::-1], "counts": folded}, size.height, size.width)
    return rle


def _text_to_runs(text: str) -> list[int] | None:
    """Decode COCO's compressed counts, as `Rle._spans` does. Return None if malformed."""
    runs: list[int] = []
    value = shift = 0
    for character in text:
        bits = ord(character) - 48
        if not 0 <= bits < 64 or shift > 35:
            return None
        value |= (bits & 31) << shift
        shift += 5
        if not bits & 32:
            value -= (1 << shift) if bits & 16 else 0
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return None if shift else runs


def brush_to_mask(packed: bytes, size: Size) -> Bools:
    """Decode Label Studio's brush: a bit stream of runs over an RGBA canvas."""
    position = 0

    def take(count: int) -> int:
        nonlocal position
        start, position = position, position + count
        if position > 8 * len(packed):
            raise UnreadableError("a brush mask ends early")
        window = int.from_bytes(packed[start // 8 : (position + 7) // 8])
        return (window >> (-position % 8)) & ((1 << count) - 1)

    total, value_bits = take(32), take(5) + 1
    length_bits = [take(4) + 1 for _ in range(4)]
    if total != 4 * size.width * size.height or value_bits > 8:
        raise UnreadableError(f"a brush mask does not fit an image of {size.width}x{size.height}")
    alpha = np.zeros(total // 4, np.uint8)
    start = 0
    while start < total:
        repeated = take(1)
        stop = start + 1 + take(length_bits[take(2)])
        if stop > total:
            raise UnreadableError("a brush mask runs past the end of the image")
        # Every fourth value is an alpha, so start // 4 of them come before this run.
        if repeated:
            alpha[start // 4 : stop // 4] = take(value_bits)
        else:
            values = [take(value_bits) for _ in range(start, stop)]
            alpha[start // 4 : stop // 4] = values[(3 - start) % 4 :: 4]
        start = stop
    # Strokes have soft edges, and are not always opaque.
    return np.asarray(alpha > alpha.max() // 2).reshape(size.height, size.width)
