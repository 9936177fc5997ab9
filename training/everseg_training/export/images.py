"""Resizing and fusing in a graph. A server does these with Pillow and OpenCV."""

import numpy as np

from everseg_cascade.networks.geometry import Geometry
from everseg_core.options import DEFAULT_PATCHES
from everseg_training.export.graphs import DOUBLE, Value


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
    """(1, height, width, 3) bytes, with the filter that Pillow has for `linear` or `cubic`."""
    pillows = {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5}
    return image.resized(1, height, width, 3, mode=mode, **pillows)


def upsample_graph(field: Value, image: Value) -> Value:
    """From (1, 1, rows, columns) to the size of a (1, height, width, 3) image."""
    return field.resized(1, 1, image.length(1), image.length(2), mode="linear")


def on_grid_graph(field: Value, like: Value) -> Value:
    """From one (1, 1, rows, columns) to the shape of another."""
    return field.op("Resize", None, None, like.shape, mode="linear")


def highest_graph(
    labels: Value, best: Value, label: int, logits: Value, rank: Value
) -> list[Value]:
    """Fusion, a class at a time: each pixel's label and rank, once this class has claimed."""
    takes = (logits > 0.0) & (rank > best)
    return [takes.where(np.int32(label), labels), takes.where(rank, best)]
