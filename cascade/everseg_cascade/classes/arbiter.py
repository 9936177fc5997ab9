"""A layer's arbiter: a linear discriminant for each class, fitted on the sketches alone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from everseg_cascade.arrays import Floats
from everseg_cascade.classes.classfile import ClassFile
from everseg_cascade.classes.names import name_key
from everseg_cascade.classes.sketch import Sketch
from everseg_cascade.networks.features import Features
from everseg_cascade.networks.reference import Reference

_POOL = 12_288
"""The patches kept from inside all the sketches together, and as many from outside."""
_REFERENCE_PATCHES = 1024
"""How many patches of background the reference photos count for."""
_RIDGE = 0.15


@dataclass(frozen=True, eq=False)
class Arbiter:
    """One row a class, in the order of their name keys."""

    weight: Floats
    """(classes, width)"""
    bias: Floats

    @classmethod
    def from_bytes(cls, data: bytes) -> "Arbiter":
        return cls(**safetensors.numpy.load(data))

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in vars(self).items()})

    def support(self, features: Features, rows: Sequence[int]) -> Floats:
        """(rows, patches): about 1 on a class, and 0 on the background and on other classes."""
        support = features.tokens @ self.weight[list(rows)].T + self.bias[list(rows)]
        return np.asarray((support + features.affinity @ support).T / 2, np.float32)


def fit_arbiter(files: Sequence[ClassFile], reference: Reference) -> Arbiter:
    """`files` are the classes of one layer that have a head, in any order."""
    ordered = sorted(files, key=lambda file: name_key(file.card.name))
    return fit_sketches((file.sketch() for file in ordered), len(ordered), reference)


def fit_sketches(sketches: Iterable[Sketch], count: int, reference: Reference) -> Arbiter:
    """Holds one of the `count` sketches at a time, and a bounded sample of the rest."""
    quota = max(_POOL // count, 1)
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
    scatter += _RIDGE * np.eye(len(scatter)) * np.trace(reference.covariance) / len(scatter)
    # Ridge regression of each class against all else. One class's background may be another class;
    # that does no harm, since the background enters only through its mean and the shared scatter.
    weight = np.linalg.solve(scatter, (means - centre).T).T
    # Scaled by the class's own mean, so that support reads the same among 2 classes or 10,000.
    background = outside.sum(0) / (len(outside) + _REFERENCE_PATCHES)
    weight /= np.maximum(np.einsum("cd,cd->c", weight, means - background), 1e-3)[:, None]
    bias = -weight @ (background + reference.mean)
    return Arbiter(weight.astype(np.float32), bias.astype(np.float32))


def _sample(patches: Floats, quota: int) -> Floats:
    count = min(quota, len(patches))
    return patches[np.arange(count) * len(patches) // count]
