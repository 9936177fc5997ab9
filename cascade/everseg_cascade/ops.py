"""Array functions that work on NumPy's arrays, on torch's tensors and on an ONNX graph's values.

The patch stage is written once, in the array API standard and in these functions. The standard
lacks those marked `singledispatch`: these are NumPy's, and other libraries register their own.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import singledispatch
from typing import Any, TypeVar, cast

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

Array = Any
"""An array of any of those libraries."""
A = TypeVar("A")

_FEW = 4
"""Up to this many values, repeating `argmax` is faster than a partition."""


@singledispatch
def namespace(array: Array) -> Any:
    """The module that has the standard's functions for this array."""
    return np


@singledispatch
def sigmoid(logits: Array) -> Array:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logits))


@singledispatch
def exp_in_place(values: Array) -> Array:
    """`exp` that overwrites `values`, to save memory on a large array."""
    return np.exp(values, out=values)


@singledispatch
def softmax(logits: Array) -> Array:
    """The softmax over the last axis."""
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return weights


@singledispatch
def unit(vectors: Array) -> Array:
    """Scale the last axis to length one. A zero vector stays zero."""
    length = np.sqrt(np.einsum("...d,...d->...", vectors, vectors))[..., None]
    return np.asarray(vectors / np.maximum(length, 1e-12), np.float32)


@singledispatch
def top_k(values: Array, count: int) -> Array:
    """The `count` highest values on the last axis, in falling order."""
    count = min(count, values.shape[-1])
    if count > _FEW or values.ndim != 2:
        return -np.sort(-np.partition(values, -count, axis=-1)[..., -count:], axis=-1)
    values, rows, best = values.copy(), np.arange(len(values)), []
    for _ in range(count):
        at = rows, values.argmax(1)
        best.append(values[at])
        values[at] = -np.inf
    return np.stack(best, 1)


@singledispatch
def top_indices(values: Array, count: int) -> Array:
    """Where the `count` highest values are on the last axis."""
    return np.argsort(-values, axis=-1, kind="stable")[..., :count]


@singledispatch
def convolve(values: Array, grid: tuple[int, int], kernel: Array, dilation: int) -> Array:
    """A 3 by 3 convolution of (patches, inputs), with zeros beyond the grid's edges.

    `kernel` is (9 * inputs, outputs), and its taps lie row by row.
    """
    rows, columns = grid
    padded = np.pad(values.reshape(rows, columns, -1), [(dilation, dilation)] * 2 + [(0, 0)])
    starts = range(0, 3 * dilation, dilation)
    taps = np.dstack([padded[y : y + rows, x : x + columns] for y in starts for x in starts])
    return taps.reshape(len(values), -1) @ kernel


@singledispatch
def window_products(vectors: Array, window: Array, grid: tuple[int, int]) -> Array:
    """The dot product of each of (patches, width) with each patch in its square `window`."""
    side = round(window.shape[-1] ** 0.5)
    field = vectors.reshape(*grid, -1)
    padded = np.pad(field, [(side // 2, side // 2)] * 2 + [(0, 0)], mode="edge")
    windows = sliding_window_view(padded, (side, side), axis=(0, 1))
    return np.einsum("rcd,rcdij->rcij", field, windows).reshape(window.shape)


@singledispatch
def split_last(values: Array, groups: int) -> Array:
    """(..., groups * count) to (..., groups, count)."""
    return values.reshape(*values.shape[:-1], groups, -1)


def window_products_from_all(vectors: Array, window: Array, grid: object) -> Array:
    """`window_products`, for libraries in which one large product is faster than many small."""
    return namespace(vectors).take_along_axis(vectors @ vectors.mT, window, axis=-1)


def top_mean(values: Array, count: int) -> Array:
    """The mean of the `count` highest values on the last axis."""
    return namespace(values).mean(top_k(values, count), axis=-1)


def relu(values: Array) -> Array:
    return namespace(values).clip(values, 0.0, None)


def logit(probabilities: Array) -> Array:
    xp = namespace(probabilities)
    clipped = xp.clip(probabilities, 1e-6, 1 - 1e-6)
    return xp.log(clipped / (1.0 - clipped))


def map_arrays(convert: Callable[[Any], Array], value: A) -> A:
    """A copy of a dataclass, tuple or mapping, with each NumPy array in it converted."""
    changed: object = value
    if isinstance(value, np.ndarray):
        changed = convert(value)
    elif is_dataclass(value) and not isinstance(value, type):
        parts = {one.name: map_arrays(convert, getattr(value, one.name)) for one in fields(value)}
        changed = replace(value, **parts)
    elif isinstance(value, Mapping):
        changed = {name: map_arrays(convert, part) for name, part in value.items()}
    elif isinstance(value, tuple):
        changed = tuple(map_arrays(convert, part) for part in value)
    return cast(A, changed)
