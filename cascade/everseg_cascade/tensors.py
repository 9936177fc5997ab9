"""Named tensors from a file, and the checks that make them safe to compute with."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everseg_core.arrays import Floats
from everseg_core.errors import UnreadableError

Tensors = Mapping[str, NDArray[Any]]


class ClassFileError(UnreadableError):
    code = "bad_class_file"


def take(tensors: Tensors, name: str, *shape: int | None) -> Floats:
    """The tensor `name` as float32. In `shape`, None stands for any size but zero."""
    if name not in tensors:
        raise ClassFileError(f"the tensor {name} is missing")
    found = tensors[name].shape
    if len(found) != len(shape) or any(
        size == 0 if wanted is None else size != wanted
        for size, wanted in zip(found, shape, strict=True)
    ):
        expected = ", ".join("any" if size is None else str(size) for size in shape)
        raise ClassFileError(f"the tensor {name} has the shape {found}; expected ({expected})")
    values = tensors[name].astype(np.float32)
    if not np.isfinite(values).all():
        raise ClassFileError(f"the tensor {name} holds non-finite values")
    return values


def take_within(tensors: Tensors, name: str, low: float, high: float, *shape: int | None) -> Floats:
    values = take(tensors, name, *shape)
    if values.min() < np.float32(low) or values.max() > np.float32(high):
        raise ClassFileError(f"the tensor {name} must lie from {low:g} to {high:g}")
    return values


def quantise(name: str, rows: Floats) -> Tensors:
    """Store (count, width) rows as int8 under `name`, and each row's scale under `name.scale`."""
    scale = np.maximum(np.abs(rows).max(-1), 1e-12).astype(np.float32) / 127
    return {name: np.rint(rows / scale[:, None]).astype(np.int8), f"{name}.scale": scale}


def dequantise(tensors: Tensors, name: str, width: int) -> Floats:
    rows = take(tensors, name, None, width)
    rows *= take(tensors, f"{name}.scale", len(rows))[:, None]
    return rows
