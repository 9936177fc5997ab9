"""A layer's arbiter: a linear classifier over its classes, fitted on their sketches alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from everseg_cascade.arrays import Floats, softmax, unit
from everseg_cascade.classfile import ClassFile
from everseg_cascade.names import name_key
from everseg_cascade.reference import Reference

_BACKGROUND_POOL = 16_384
_FOREIGN_COSINE = 0.3
_STEPS = 60
_BATCH = 512


@dataclass(frozen=True, eq=False)
class Arbiter:
    """Row 0 is the background; the classes follow in the order of their name keys."""

    weight: Floats
    """(1 + classes, width)"""
    bias: Floats

    @classmethod
    def from_bytes(cls, data: bytes) -> "Arbiter":
        return cls(**safetensors.numpy.load(data))

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in vars(self).items()})


def fit_arbiter(files: Sequence[ClassFile], reference: Reference) -> Arbiter:
    """`files` are the classes of one layer that have a head, in any order."""
    rng = np.random.default_rng(0)
    sketches = [file.sketch() for file in sorted(files, key=lambda f: name_key(f.card.name))]
    templates = unit(np.stack([reference.whiten(s.inside).mean(0) for s in sketches]))
    quota = max(_BACKGROUND_POOL // len(sketches), 1)
    background = []
    for index, sketch in enumerate(sketches):
        # One class's background may be another class.
        matches = reference.whiten(sketch.outside[:quota]) @ templates.T
        matches[:, index] = 0
        background.append(sketch.outside[:quota][matches.max(1) < _FOREIGN_COSINE])
    groups = [np.concatenate([*background, reference.mean[None]]), *(s.inside for s in sketches)]

    means = np.stack([group.mean(0) for group in groups])
    residuals = np.concatenate([g[:quota] - mean for g, mean in zip(groups, means, strict=True)])
    scatter = residuals.T @ residuals / len(residuals)
    scatter += (
        np.eye(len(scatter), dtype=np.float32) * 0.1 * np.trace(reference.covariance) / len(scatter)
    )
    weight = np.linalg.solve(scatter, means.T).T / 10
    parameters = np.hstack([weight, -0.5 * (weight * means).sum(1, keepdims=True)])

    tokens = np.concatenate(groups)
    labels = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    momentum, variance = np.zeros_like(parameters), np.zeros_like(parameters)
    for step in range(1, _STEPS + 1):
        batch = rng.integers(len(tokens), size=_BATCH)
        inputs = np.hstack([tokens[batch], np.ones((_BATCH, 1), np.float32)])
        errors = softmax(inputs @ parameters.T) - 0.05 / len(groups)
        errors[np.arange(_BATCH), labels[batch]] -= 0.95
        gradient = errors.T @ inputs / _BATCH
        momentum += 0.1 * (gradient - momentum)
        variance += 0.001 * (gradient**2 - variance)
        rate = 5e-3 * (1 - step / _STEPS) * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        parameters -= rate * momentum / (np.sqrt(variance) + 1e-8)
    return Arbiter(parameters[:, :-1], parameters[:, -1])
