"""A layer's arbiter: a linear discriminant for each class, fitted on the sketches alone."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import safetensors.numpy

from everseg_cascade.classes.classfile import ClassFile
from everseg_cascade.classes.sketch import Sketch
from everseg_cascade.features import Features
from everseg_cascade.networks.reference import Reference
from everseg_cascade.ops import Array, sigmoid
from everseg_core.arrays import Floats
from everseg_core.names import name_key

_POOL = 12_288
"""Patches sampled from inside all the sketches together. As many are sampled from outside."""
_REFERENCE_PATCHES = 1024
"""The weight of the reference photos, in background patches."""
_RIDGE = 0.15
_LARGE_LAYER = 32
_BETWEEN = 2
"""In a large layer, the between-class scatter is added with up to this weight. Otherwise a
look-alike would be too small a part of the negatives to be told apart.
"""


@dataclass(frozen=True, eq=False)
class Discriminants:
    """The weights and biases of some of an arbiter's classes."""

    weight: Array
    """(..., classes, width)"""
    bias: Array
    """(..., classes, 1)"""

    def __getitem__(self, rows: Array) -> "Discriminants":
        return Discriminants(self.weight[rows], self.bias[rows])

    def support(self, features: Features) -> Array:
        """(..., classes, patches): about 1 on the class's patches, and about 0 elsewhere."""
        support = features.tokens @ self.weight.mT + self.bias.mT
        return ((support + features.propagate(support)) / 2.0).mT


def adapted_support(support: Array, logits: Array) -> Array:
    """Average the support with the adapter's probability, which sees what frozen features hide."""
    return (support + sigmoid(logits)) / 2.0


@dataclass(frozen=True, eq=False)
class Arbiter:
    ids: tuple[int, ...]
    """The class id of each row."""
    weight: Floats
    """(classes, width)"""
    bias: Floats

    @classmethod
    def from_bytes(cls, data: bytes, ids: tuple[int, ...]) -> "Arbiter":
        return cls(ids, **safetensors.numpy.load(data))

    def to_bytes(self) -> bytes:
        """Serialise the weights and biases. The release stores `ids`."""
        return safetensors.numpy.save(
            {"weight": np.ascontiguousarray(self.weight), "bias": self.bias}
        )

    def rows(self, ids: Sequence[int]) -> "Discriminants":
        rows = [self._rows[class_id] for class_id in ids]
        return Discriminants(self.weight[rows], self.bias[rows, None])

    @cached_property
    def _rows(self) -> dict[int, int]:
        return {class_id: row for row, class_id in enumerate(self.ids)}


def sort_key(file: ClassFile) -> str:
    """A sort key that depends on neither the class's id nor a later rename."""
    return name_key(file.card.name)


def row_order(files: Mapping[int, ClassFile]) -> tuple[int, ...]:
    """The ids of a layer's classes that have a head, in the order of the arbiter's rows."""
    with_head = (class_id for class_id, file in files.items() if file.card.head_kind is not None)
    return tuple(sorted(with_head, key=lambda class_id: sort_key(files[class_id])))


def fit_arbiter(files: Mapping[int, ClassFile], reference: Reference) -> Arbiter:
    """Fit the arbiter of one layer. `files` are its classes, by id."""
    ids = row_order(files)
    return fit_sketches((files[class_id].sketch() for class_id in ids), ids, reference)


def fit_sketches(sketches: Iterable[Sketch], ids: tuple[int, ...], reference: Reference) -> Arbiter:
    """Fit an arbiter, with one sketch and a bounded sample of the others in memory at a time."""
    quota = max(_POOL // len(ids), 1)
    centres, insides, outsides = [], [], []
    for sketch in sketches:
        centres.append(sketch.inside.mean(0) - reference.mean)
        insides.append(_sample(sketch.inside, quota) - reference.mean)
        outsides.append(_sample(sketch.outside, quota) - reference.mean)
    means, inside, outside = np.stack(centres), np.concatenate(insides), np.concatenate(outsides)
    total = len(inside) + len(outside) + _REFERENCE_PATCHES
    centre = (inside.sum(0) + outside.sum(0)) / total
    products = inside.T @ inside + outside.T @ outside + _REFERENCE_PATCHES * reference.covariance
    scatter = products / total - np.outer(centre, centre)
    if len(means) > _LARGE_LAYER:
        apart, extra = means - centre, _BETWEEN * (1 - _LARGE_LAYER / len(means))
        scatter += extra * apart.T @ apart / len(means)
    scatter += _RIDGE * np.eye(len(scatter)) * np.trace(reference.covariance) / len(scatter)
    # Ridge regression of each class against all else. One class's background may be another class;
    # that does no harm, since the background enters only through its mean and the shared scatter.
    weight = np.linalg.solve(scatter, (means - centre).T).T
    # Scaled by the class's own mean, so that support reads the same among 2 classes or 10,000.
    background = outside.sum(0) / (len(outside) + _REFERENCE_PATCHES)
    weight /= np.maximum(np.einsum("cd,cd->c", weight, means - background), 1e-3)[:, None]
    bias = -weight @ (background + reference.mean)
    return Arbiter(ids, weight.astype(np.float32), bias.astype(np.float32))


def _sample(patches: Floats, quota: int) -> Floats:
    count = min(quota, len(patches))
    return patches[np.arange(count) * len(patches) // count]
