"""Resizing and fusing in a graph. A server does these with Pillow and OpenCV."""

from collections.abc import Callable

import numpy as np

from everseg_cascade.networks.geometry import Geometry
from everseg_core.options import DEFAULT_PATCHES
from everseg_training.export.graphs import DOUBLE, FLOAT, UINT8, Value


def _catmull_rom(x: Value) -> Value:
    inner, outer = (
        ((x * a + b) * x + c) * x + d
        for a, b, c, d in np.array([[1.5, -2.5, 0, 1], [-0.5, 2.5, -4, 2]])
    )
    return (x > np.float64(1)).where(outer, inner)


_FILTERS: dict[str, tuple[int, Callable[[Value], Value]]] = {
    "linear": (1, lambda x: np.float64(1) - x),
    "cubic": (2, _catmull_rom),
}
"""Each filter's radius, and its weight at a distance within that radius."""


def backbone_input(geometry: Geometry, image: Value, patches: int = DEFAULT_PATCHES) -> Value:
    """`Geometry.resize`, from and to (1, height, width, 3)."""
    if geometry.fixed_size is not None:
        return resized_graph(image, geometry.fixed_size.height, geometry.fixed_size.width, "linear")
    aspect = image.length(2).astype(DOUBLE) / image.length(1).astype(DOUBLE)
    rows, columns = (
        square.op("Sqrt").rounded().op("Clip", 2, patches // 2)
        for square in (np.float64(patches) / aspect, np.float64(patches) * aspect)
    )
    return resized_graph(image, rows * geometry.stride, columns * geometry.stride, "linear")


def resized_graph(image: Value, height: Value | int, width: Value | int, mode: str) -> Value:
    """Resize (1, height, width, 3) bytes as Pillow does, with its `linear` or `cubic` filter.

    `Resize` with `antialias` would do it, but several runtimes refuse that or get it wrong.
    """
    columns = image.op("Flatten", axis=2).mT.reshape(image.length(2), -1).astype(FLOAT)
    narrowed = _resampled(columns, image.graph.value(width), mode)
    rows = narrowed.reshape(-1, image.length(1)).mT
    resized = _resampled(rows, image.graph.value(height), mode)
    return resized.astype(UINT8).reshape(1, height, width, 3)


def _resampled(rows: Value, count: Value, mode: str) -> Value:
    """Make `count` rows, each a weighted mean of the old rows near it, rounded as Pillow rounds.

    Its weights are fixed-point, in 22 bits. Each half of them gives an exact sum in float32.
    """
    taps, weights = _filter(rows.length(0), count, mode)
    near, half = rows.take(taps), float(2**11)
    fixed = (weights * np.float64(half**2)).op("Round").astype(FLOAT).op("Unsqueeze", [1]) / half
    high = fixed.op("Floor")
    sums = high @ near + ((fixed - high) @ near).op("Floor")
    return (sums.op("Flatten", axis=1) * (1 / half) + 0.5).op("Floor").op("Clip", 0.0, 255.0)


def _filter(length: Value, count: Value, mode: str) -> tuple[Value, Value]:
    """For each of `count` new rows, the old rows that it reads and their weights: (count, taps)."""
    radius, kernel = _FILTERS[mode]
    # Positions are integers, since a runtime may hold floats in 16 bits. An old row is `pitch`
    # long. The filter's unit is the longer of an old row and a new one, so nothing aliases.
    pitch, unit = 2 * count, 2 * length.op("Max", count)
    centres = (2 * count.arange().reshape(-1, 1) + 1) * length - count
    first = (centres - radius * unit + pitch).op("Max", 0) // pitch
    taps = first + ((2 * radius * unit + pitch - 1) // pitch).arange()
    offsets = taps * pitch - centres
    distances = offsets.op("Max", 0 - offsets).op("Min", radius * unit)
    weights = kernel(distances.astype(DOUBLE) / unit.astype(DOUBLE)) * (length > taps).astype(
        DOUBLE
    )
    return taps.op("Min", length - 1), weights / weights.sum(1, keepdims=True)


def upsample_graph(field: Value, image: Value) -> Value:
    """From (1, 1, rows, columns) to the size of a (1, height, width, 3) image."""
    sizes = field.graph.op("Concat", [1, 1], image.op("Shape", start=1, end=3), axis=0)
    return field.op("Resize", None, None, sizes, mode="linear")


def on_grid_graph(field: Value, like: Value) -> Value:
    """From one (1, 1, rows, columns) to the shape of another."""
    return field.op("Resize", None, None, like.shape, mode="linear")


def highest_graph(
    labels: Value, best: Value, label: int, logits: Value, rank: Value
) -> list[Value]:
    """One class's step of fusion: each pixel's label and best rank, after this class's claim."""
    takes = (logits > 0.0) & (rank > best)
    return [takes.where(np.int32(label), labels), takes.where(rank, best)]
