"""From logits to run-length masks at the photo's size.

A photo of ordinary size is interpolated whole, by OpenCV. A large one never gets a full-size array:
each column of pixels is split into spans at the rows of patch centres. Logits are linear along a
span, so a lone class that claims both ends claims all of it. Only spans on a boundary, or claimed
by several classes, are computed pixel by pixel, so the cost follows the outlines and not the area.
Classes on different grids are compared at the photo's own pixels, a strip at a time.
"""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from everseg_cascade.masks.fusion import Rule, rule_of
from everseg_core.arrays import Bools, Field, Floats, Ints
from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Size
from everseg_core.options import Fusion

_CHUNK = 2**16
"""Spans or pixels processed at a time. It bounds memory, and keeps the work in the CPU's cache."""
_STRIP = 2**18
_MAX_WHOLE = 2**23
"""The most values, over all classes, to interpolate as whole arrays."""
_MAX_WHOLE_IF_SPARSE = 2**21
"""The same limit for a coarse grid, where spans become faster sooner."""
_MAX_SPARSE_CELLS = 256 * 256
"""The finest grid that is upsampled by spans. On a finer one they are too short to save time."""


def upsample(logits: Sequence[Field], ranks: Sequence[Field], size: Size, rule: Rule) -> list[Rle]:
    """One mask a class: logits and ranks are interpolated bilinearly, then `rule` decides.

    Each field is (rows, columns), and spans the photo.
    """
    if not logits:
        return []
    is_shared = len({field.shape for field in (*logits, *ranks)}) == 1
    is_sparse = is_shared and logits[0].size <= _MAX_SPARSE_CELLS
    if len(logits) * size.width * size.height <= (
        _MAX_WHOLE_IF_SPARSE if is_sparse else _MAX_WHOLE
    ):
        return _whole(logits, ranks, size, rule, is_sparse)
    return (_by_spans if is_sparse else _by_pixels)(logits, ranks, size, rule)


def on_grid(field: Field, grid: tuple[int, ...]) -> Floats:
    """Resize a (rows, columns) field to `grid`, bilinearly as `upsample` does."""
    return np.asarray(cv2.resize(field, grid[::-1], interpolation=cv2.INTER_LINEAR), np.float32)


def upsample_alone(logits: Field, size: Size) -> Rle:
    """One class's mask from its (rows, columns) logits, independent of any other class."""
    return upsample([logits], [logits], size, rule_of(Fusion.NONE))[0]


def _whole(
    logits: Sequence[Field], ranks: Sequence[Field], size: Size, rule: Rule, is_sparse: bool
) -> list[Rle]:
    """Interpolate whole arrays. Runs go by column, so transpose the smaller: field or mask."""
    shape = size if is_sparse else size[::-1]

    def enlarged(fields: Sequence[Field]) -> Floats:
        planes = np.empty((len(fields), *shape), np.float32)
        for field, plane in zip(fields, planes, strict=True):
            cv2.resize(
                np.ascontiguousarray(field.T if is_sparse else field, "f4"), shape[::-1], plane
            )
        return planes.reshape(len(fields), -1)

    values = enlarged(logits)
    are_own = all(rank is own for rank, own in zip(ranks, logits, strict=True))
    held = rule(values, values if are_own else enlarged(ranks)).reshape(-1, *shape)
    return [Rle.encode(mask.T if is_sparse else mask) for mask in held]


def _by_pixels(
    logits: Sequence[Field], ranks: Sequence[Field], size: Size, rule: Rule
) -> list[Rle]:
    """Interpolate strip by strip, for grids that differ or are nearly as fine as the photo."""
    edges: list[list[Ints]] = [[] for _ in logits]
    step = max(_STRIP // size.height, 1)
    for left in range(0, size.width, step):
        columns = np.arange(left, min(left + step, size.width))
        strips = [_strip(field, columns, size) for field in logits]
        if not (active := [index for index, strip in enumerate(strips) if strip.max() > 0]):
            continue
        values = np.stack([strips[index].ravel() for index in active])
        order = [
            strips[index] if ranks[index] is logits[index] else _strip(ranks[index], columns, size)
            for index in active
        ]
        held = rule(values, np.stack(order).reshape(values.shape))
        for index, mask in zip(active, held, strict=True):
            column, row = _edges(mask.reshape(size.height, -1).T)
            edges[index].append((left + column) * size.height + row)
    return [Rle.from_edges(parts, size) for parts in edges]


def _strip(field: Field, columns: Ints, size: Size) -> Floats:
    """(height, columns): a field at these columns of the photo's pixels."""
    for axis, pixels, length in (
        (1, columns, size.width),
        (0, np.arange(size.height), size.height),
    ):
        position = _position(pixels, field.shape[axis], length)
        before = position.astype(np.intp)
        share = np.expand_dims((position - before).astype(np.float32), 1 - axis)
        first, second = (field.take(before + step, axis, mode="clip") for step in (-1, 0))
        field = _mix(np.asarray(first, np.float32), np.asarray(second, np.float32), share)
    return np.asarray(field, np.float32)


def _by_spans(logits: Sequence[Field], ranks: Sequence[Field], size: Size, rule: Rule) -> list[Rle]:
    grid = logits[0].shape
    # (logits and ranks, classes, columns, rows), with the outermost patches repeated.
    fields = np.array([logits, ranks], np.float32).swapaxes(2, 3)
    fields = np.pad(fields, [(0, 0), (0, 0), (1, 1), (1, 1)], "edge")
    edges: list[list[Ints]] = [[] for _ in logits]
    step = max(_CHUNK // fields.shape[3] // max(len(logits) // 4, 1), 1)
    for left in range(0, size.width, step):
        position = _position(np.arange(left, min(left + step, size.width)), grid[1], size.width)
        before = position.astype(np.intp)
        near = fields[0, :, before[0] : before[-1] + 2]
        active = np.flatnonzero(near.max((1, 2)) > 0)
        if not len(active):
            continue
        share = (position - before).astype(np.float32)[:, None]
        reached = fields[:, active]
        strip = _mix(reached.take(before, 2), reached.take(before + 1, 2), share)
        found = zip(*_strip_edges(strip, size.height, rule), strict=True)
        owners, offsets = map(np.concatenate, found)
        for index, owner in enumerate(active):
            edges[owner].append(offsets[owners == index] + left * size.height)
    return [Rle.from_edges(parts, size) for parts in edges]


def _strip_edges(strip: Floats, height: int, rule: Rule) -> Iterator[tuple[Ints, Ints]]:
    """Yield class indices and their runs' edges. `strip` is (2, classes, columns, rows + 2)."""
    _, classes, _, ends = strip.shape
    rows = ends - 2
    # The first pixel of each span, and the height.
    tops = np.ceil((np.arange(ends) - 0.5) * height / rows - 0.5).clip(0, height).astype(np.int64)
    claimed = strip[0] > 0
    claims = claimed[..., :-1] | claimed[..., 1:]
    claimants = claims.sum(0, dtype=np.uint16)
    held = rule(*strip.reshape(2, classes, -1)).reshape(claimed.shape)
    whole = held[..., :-1] & held[..., 1:] & (claimants == 1)
    claimants[whole.any(0)] = 0
    owner, column, span = _edges(whole)
    yield owner, column * height + tops[span]

    longest = int(np.diff(tops).max())
    # Batch spans by their number of claimants, so that each computes only its own classes.
    for count in (np.flatnonzero(np.bincount(claimants.ravel())[1:]) + 1).tolist():
        columns, spans = np.nonzero(claimants == count)
        step = max(_CHUNK // longest // count, 1)
        for start in range(0, len(spans), step):
            column, span = columns[start : start + step], spans[start : start + step]
            rivals = np.nonzero(claims[:, column, span].T)[1].reshape(-1, count).T
            upper, lower = (strip[:, rivals, column, end, None] for end in (span, span + 1))
            distinct, which = np.unique(span, return_inverse=True)
            y = tops[distinct, None] + np.arange(longest)
            share = (_position(y, rows, height) - distinct[:, None]).astype(np.float32)[which]
            values = _mix(upper, lower, share)
            pixels = rule(*values.reshape(2, count, -1)).reshape(values.shape[1:])
            rival, at, along = _edges(pixels & (y < tops[distinct + 1, None])[which])
            yield rivals[rival, at], (column * height + tops[span])[at] + along


def _position(pixels: Ints, patches: int, length: int) -> NDArray[np.float64]:
    """Where pixel centres lie among the padded patch centres."""
    return (pixels + 0.5) * patches / length + 0.5


def _mix(first: Floats, second: Floats, share: Floats) -> Floats:
    """Linear interpolation, written so that the result is positive if both ends are."""
    return first * (1 - share) + second * share


def _edges(runs: Bools) -> tuple[Ints, ...]:
    """The indices at which runs along the last axis start and end."""
    turns = np.zeros((*runs.shape[:-1], runs.shape[-1] + 1), np.bool_)
    turns[..., :-1] = runs
    turns[..., 1:] ^= runs
    return np.unravel_index(np.flatnonzero(turns), turns.shape)
