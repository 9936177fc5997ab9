"""One image's features in the forms that routers, heads and arbiters share."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from everseg_cascade.graphs import FLOAT, Value
from everseg_cascade.networks.backbone import BackboneOutput
from everseg_cascade.networks.reference import Reference
from everseg_core.arrays import Floats, Ints, softmax, unit
from everseg_core.media.photo import Photo

if TYPE_CHECKING:
    from everseg_cascade.classes.loaded import PixelMaps

_AFFINITY_SHARPNESS = 10.0
_REACH = 2
_NEIGHBOUR_SHARPNESS = 3.0
_STEPS = np.arange(-_REACH, _REACH + 1)
_DISTANCE_COSTS = 0.15 * np.add.outer(_STEPS**2, _STEPS**2).astype(np.float32)

T = TypeVar("T")


class _once(Generic[T]):
    """Like `cached_property`, which in Python 3.11 makes all images wait for one lock."""

    def __init__(self, compute: Callable[["Features"], T]) -> None:
        self._compute = compute

    def __get__(self, features: "Features", owner: object = None) -> T:
        value = vars(features)[self._compute.__name__] = self._compute(features)
        return value


class Features:
    """Each form is computed at most once, and depends on the image alone, never on a class."""

    def __init__(
        self, raw: BackboneOutput, reference: Reference, photo: Photo | None = None
    ) -> None:
        self.raw = raw
        self.reference = reference
        self.photo = photo
        """For the classes that look closer. None where the features are made up, or of a crop."""
        self.finer: Features | None = None
        """The pass at high detail, once a class has needed it."""
        self.grid: tuple[int, int] = raw.patches.shape[:2]
        self.logits: dict[str, Floats] = {}
        """By class file digest. A class never changes, so no head runs twice on one image."""
        self.maps: dict[tuple[str, float | None], PixelMaps] = {}
        """The same for pixel heads, by digest and by the `scale` that was asked for."""

    @_once
    def tokens(self) -> Floats:
        """(patches, width), row by row."""
        patches = self.raw.patches
        return patches.reshape(-1, patches.shape[-1]).astype(np.float32)

    @_once
    def whitened(self) -> Floats:
        """(patches, width), each of length one."""
        return self.reference.whiten(self.tokens)

    @_once
    def texture(self) -> Floats:
        """(patches, middle width), each of length one: how a patch stands out in this image."""
        middle = self.raw.middle.reshape(len(self.tokens), -1).astype(np.float32)
        middle -= middle.mean(0)
        middle /= np.sqrt(np.einsum("pd,pd->d", middle, middle)) + np.float32(1e-6)
        return unit(middle)

    @_once
    def affinity(self) -> Floats:
        """(patches, patches). Multiplying by it averages each patch with those that look alike."""
        # In place, and with no maximum taken off first, since cosines are bounded.
        weights: Floats = self.whitened @ self.whitened.T
        weights *= _AFFINITY_SHARPNESS
        np.exp(weights, out=weights)
        weights /= weights.sum(1, keepdims=True)
        return weights

    @contextmanager
    def preparing_for_heads(self) -> Iterator[None]:
        """Meanwhile another core computes what the heads share, which arbiters do not need."""
        with ThreadPoolExecutor(1) as pool:
            if "_neighbours" not in vars(self):
                pool.submit(getattr, self, "_neighbours")
            yield

    def blur(self, values: Floats) -> Floats:
        """(patches, ...) averaged over a Gaussian window of five patches by five."""
        field = values.reshape(*self.grid, -1)
        for _ in range(4):
            padded = np.concatenate([field[:1], field, field[-1:]])
            field = (padded[:-2] + 2 * padded[1:-1] + padded[2:]).swapaxes(0, 1) / 4
        return field.reshape(values.shape)

    def smooth(self, values: Floats) -> Floats:
        """(patches,) averaged over nearby patches of a like texture, so that edges stay put."""
        indices, weights = self._neighbours
        return np.asarray(np.einsum("pn,pn->p", weights, values[indices]), np.float32)

    @_once
    def _neighbours(self) -> tuple[Ints, Floats]:
        """Indices and weights, each (patches, window)."""
        side = 2 * _REACH + 1
        places = np.pad(np.arange(len(self.tokens)).reshape(self.grid), _REACH, mode="edge")
        indices = sliding_window_view(places, (side, side)).reshape(-1, side * side)
        windows = sliding_window_view(self.texture[places], (side, side), axis=(0, 1))
        cosines = np.einsum("rcd,rcdij->rcij", self.texture.reshape(*self.grid, -1), windows)
        likeness = _NEIGHBOUR_SHARPNESS * cosines - _DISTANCE_COSTS
        return indices, softmax(likeness.reshape(indices.shape))


class FeaturesGraph:
    """`Features` in a graph. A form can be read only in the scope in which it was first used."""

    def __init__(self, patches: Value, middle: Value, summary: Value, reference: Reference) -> None:
        """From the backbone's outputs for one image."""
        self.reference, self.summary, self._middle = reference, summary, middle
        self.grid = patches.length(1), patches.length(2)
        self.tokens = patches.astype(FLOAT).op("Flatten", axis=3)
        self.whitened = reference.whiten_graph(self.tokens)

    @cached_property
    def texture(self) -> Value:
        middle = self._middle.astype(FLOAT).op("Flatten", axis=3)
        middle -= middle.mean(0)
        return (middle / (middle.op("ReduceL2", [0]) + 1e-6)).unit()

    @cached_property
    def affinity(self) -> Value:
        return (_AFFINITY_SHARPNESS * (self.whitened @ self.whitened.transpose())).op("Softmax")

    @cached_property
    def neighbours(self) -> tuple[Value, Value]:
        rows, columns = (
            (count.arange().reshape(-1, 1) + _STEPS).op("Clip", 0, count - 1) for count in self.grid
        )
        places = rows.op("Unsqueeze", [1, 3]) * self.grid[1] + columns.op("Unsqueeze", [1])
        indices = places.op("Flatten", axis=2)
        cosines = (self.texture @ self.texture.transpose()).op("GatherElements", indices, axis=1)
        return indices, (_NEIGHBOUR_SHARPNESS * cosines - _DISTANCE_COSTS.ravel()).op("Softmax")

    def blur(self, values: Value) -> Value:
        """Of (patches,)."""
        field, taps = values.reshape(1, 1, *self.grid), np.array([1, 2, 1], np.float32) / 4
        for _ in range(2):
            padded = field.op("Pad", [0, 0, 1, 1] * 2, mode="edge")
            field = padded.op("Conv", np.outer(taps, taps)[None, None])
        return field.reshape(-1)

    def smooth(self, values: Value) -> Value:
        indices, weights = self.neighbours
        return (weights * values.take(indices)).sum(1)

    def convolve(self, values: Value, kernel: Floats, dilation: int) -> Value:
        """(patches, inputs) by (9 * inputs, outputs), whose taps lie row by row."""
        weight = kernel.reshape(3, 3, -1, kernel.shape[1]).transpose(3, 2, 0, 1)
        field = values.transpose().reshape(1, -1, *self.grid)
        field = field.op("Conv", weight, dilations=[dilation] * 2, pads=[dilation] * 4)
        return field.op("Flatten", axis=2).transpose()
