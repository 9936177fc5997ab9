"""The backbone's features in the forms that routers, heads and arbiters share.

A leading `...` in a shape is the batch axis, which a single photo does not have.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Generic, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from everseg_cascade.networks.backbone import BackboneOutput
from everseg_cascade.networks.reference import Reference, Whitening
from everseg_cascade.ops import Array, exp_in_place, namespace, softmax, unit, window_products

WINDOW_STEPS = np.arange(-2, 3)
"""Row or column offsets from a patch to the others in its window."""
DISTANCE_COSTS = 0.15 * np.add.outer(WINDOW_STEPS**2, WINDOW_STEPS**2).astype(np.float32).ravel()
LATTICE_SCALE = 4000.0
"""Unit vectors, scaled by this and rounded, have integer dot products under 2**24. float32 sums
those exactly in any order, so a score does not depend on how many routers share a product.
"""

# Indices of the centre's four neighbours in a flattened 5 by 5 window.
_ABOVE, _LEFT, _RIGHT, _BELOW = 7, 11, 13, 17
_AFFINITY_SHARPNESS = 10.0
_NEIGHBOUR_SHARPNESS = 3.0
_PADDING_VALUE = -1e30

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class PatchLayout:
    """The patch grid of a photo, or of a batch whose photos are padded to one length."""

    grid: tuple[int, int]
    """Rows and columns. A padded batch is one row."""
    window: Array
    """(..., patches, 25): the indices of the 5 by 5 patches around each, with edges repeated."""
    valid: Array
    """(..., patches, 1): 0 for padding, and 1 elsewhere."""
    count: Array
    """(..., 1, 1): the number of patches that are not padding."""
    distance_costs: Array
    """(25,): the penalty for each place in a window, by its distance from the centre."""
    first_patch: Array | None = None
    """(batch, 1, 1), for a padded batch: where each photo starts among all the batch's patches."""

    @staticmethod
    @lru_cache(256)
    def of(rows: int, columns: int) -> "PatchLayout":
        count, side = rows * columns, len(WINDOW_STEPS)
        places = np.pad(np.arange(count).reshape(rows, columns), side // 2, mode="edge")
        window = sliding_window_view(places, (side, side)).reshape(count, -1)
        valid, total = np.ones((count, 1), np.float32), np.full((1, 1), count, np.float32)
        return PatchLayout((rows, columns), window, valid, total, DISTANCE_COSTS)

    def zeroed(self, values: Array) -> Array:
        """(..., patches, any), with zeros on the padding."""
        return values if self.first_patch is None else values * self.valid

    def lowest(self, values: Array) -> Array:
        """(..., any, patches), with the padding set so low that it is never a maximum."""
        return (
            values if self.first_patch is None else values + (_PADDING_VALUE * (1 - self.valid)).mT
        )

    def take(self, values: Array, indices: Array) -> Array:
        """Gather (..., patches, width) at (..., count, k) indices: (..., count, k, width)."""
        if self.first_patch is None:
            return values[indices]
        rows = namespace(values).reshape(values, (-1, values.shape[-1]))
        return rows[indices + self.first_patch]


class _once(Generic[T]):
    """`cached_property` without its lock, which in Python 3.11 all instances share."""

    def __init__(self, compute: Callable[["Features"], T]) -> None:
        self._compute = compute

    def __get__(self, features: "Features", owner: object = None) -> T:
        value = vars(features)[self._compute.__name__] = self._compute(features)
        return value


@dataclass(frozen=True, eq=False)
class Features:
    """Each form is computed at its first use, and depends on the image alone, never on a class."""

    patches: Array
    """(..., patches, width) in half precision, row by row, from the last layer."""
    middle: Array
    """(..., patches, middle width), from a middle layer."""
    summary: Array
    """(..., 1, width): the class token."""
    layout: PatchLayout
    whiten: Whitening

    @classmethod
    def of(cls, raw: BackboneOutput, reference: Reference) -> "Features":
        rows, columns = raw.patches.shape[:2]
        patches, middle = (one.reshape(rows * columns, -1) for one in (raw.patches, raw.middle))
        layout = PatchLayout.of(rows, columns)
        return cls(patches, middle, raw.summary[None], layout, reference.whiten)

    @property
    def grid(self) -> tuple[int, int]:
        return self.layout.grid

    @property
    def raw(self) -> BackboneOutput:
        """The features in the backbone's layout. Only for one photo on the host."""
        patches, middle = (one.reshape(*self.grid, -1) for one in (self.patches, self.middle))
        return BackboneOutput(patches, middle, self.summary[0])

    @_once
    def tokens(self) -> Array:
        """(..., patches, width)"""
        return _as_floats(self.patches)

    @_once
    def whitened(self) -> Array:
        """(..., patches, width), each of length one."""
        return self.layout.zeroed(self.whiten(self.tokens))

    @_once
    def whitened_summary(self) -> Array:
        """(..., 1, width)"""
        return self.whiten(_as_floats(self.summary))

    @_once
    def lattice(self) -> Array:
        """`whitened`, scaled by `LATTICE_SCALE` and rounded."""
        return on_lattice(self.whitened)

    @_once
    def texture(self) -> Array:
        """(..., patches, middle width): middle tokens, standardised in each image, length one."""
        xp, layout, middle = namespace(self.middle), self.layout, _as_floats(self.middle)
        middle = layout.zeroed(middle - layout.valid.mT @ middle / layout.count)
        return unit(middle / (xp.sqrt(xp.sum(middle * middle, axis=-2, keepdims=True)) + 1e-6))

    @_once
    def affinity(self) -> tuple[Array, Array]:
        """The similarity of each pair of patches, (..., patches, patches), and its row sums."""
        scaled = _AFFINITY_SHARPNESS**0.5 * self.whitened
        weights = exp_in_place(scaled @ scaled.mT)  # Cosines are too small to overflow.
        return weights, weights @ self.layout.valid

    @_once
    def neighbour_weights(self) -> Array:
        """(..., patches, 1, 25): high for the patches in a window that are near and alike."""
        cosines = window_products(self.texture, self.layout.window, self.grid)
        return softmax(_NEIGHBOUR_SHARPNESS * cosines - self.layout.distance_costs)[..., None, :]

    def propagate(self, values: Array) -> Array:
        """(..., patches, any), averaged over all the patches that look alike."""
        weights, totals = self.affinity
        return weights @ self.layout.zeroed(values) / totals

    def smooth(self, values: Array) -> Array:
        """(..., patches, any), averaged over nearby patches of similar texture, to keep edges."""
        return (self.neighbour_weights @ self.layout.take(values, self.layout.window))[..., 0, :]

    def blur(self, values: Array) -> Array:
        """(..., patches, any), averaged over a Gaussian window of five patches by five."""
        for before, after in [(_ABOVE, _BELOW), (_LEFT, _RIGHT)] * 2:
            ends = self.layout.take(
                values, self.layout.window[..., before : after + 1 : after - before]
            )
            values = (ends[..., 0, :] + 2.0 * values + ends[..., 1, :]) / 4.0
        return values


def on_lattice(unit_vectors: Array) -> Array:
    return namespace(unit_vectors).round(unit_vectors * LATTICE_SCALE)


def _as_floats(halves: Array) -> Array:
    xp = namespace(halves)
    return xp.astype(halves, xp.float32)
