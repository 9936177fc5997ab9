"""Array types, and the few numeric functions that every stage shares."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Halves = NDArray[np.float16]
Bytes = NDArray[np.uint8]
Bools = NDArray[np.bool_]
Ints = NDArray[np.int64]
Field = Floats | Halves
"""(rows, columns) of values that span a photo. One as large as the photo is kept in halves."""


Points = NDArray[np.float64]
"""(count, 2): x and y."""


def unit(vectors: Floats) -> Floats:
    """Scale the last axis to length one. A zero vector stays zero."""
    length = np.sqrt(np.einsum("...d,...d->...", vectors, vectors))[..., None]
    return np.asarray(vectors / np.maximum(length, 1e-12), np.float32)


def sigmoid(logits: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * logits), np.float32)


def logit(probabilities: Floats) -> Floats:
    clipped = np.clip(probabilities, 1e-6, 1 - 1e-6)
    return np.asarray(np.log(clipped) - np.log1p(-clipped), np.float32)


def softmax(logits: Floats) -> Floats:
    """Over the last axis."""
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return np.asarray(weights, np.float32)


def top_mean(values: Floats, count: int) -> Floats:
    """The mean of the `count` highest values on the last axis, summed in a fixed order."""
    count = min(count, values.shape[-1])
    best = np.sort(np.partition(values, -count, axis=-1)[..., -count:], axis=-1)
    return np.asarray(best.mean(-1, dtype=np.float64), np.float32)
