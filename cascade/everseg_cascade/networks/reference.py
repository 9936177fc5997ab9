"""Reference statistics: what the patches of ordinary, unlabelled photos look like to a backbone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import safetensors.numpy

from everseg_cascade.ops import Array, unit
from everseg_cascade.tensors import dequantise, quantise, take
from everseg_core.arrays import Floats

PATCHES_A_PHOTO = 64
_SHRINKAGE = 0.5


@dataclass(frozen=True, eq=False)
class Whitening:
    mean: Array
    matrix: Array

    def __call__(self, tokens: Array) -> Array:
        """Whiten (..., width) tokens, and scale each to length one."""
        return unit((tokens - self.mean) @ self.matrix)


@dataclass(frozen=True, eq=False)
class Reference:
    mean: Floats
    """(width,)"""
    covariance: Floats
    """(width, width)"""
    bank: Floats
    """(photos, PATCHES_A_PHOTO, width): sampled patches, as negatives for calibrating routers."""

    @classmethod
    def from_bytes(cls, data: bytes) -> "Reference":
        tensors = safetensors.numpy.load(data)
        mean = take(tensors, "mean", None)
        width = len(mean)
        covariance = np.zeros((width, width), np.float32)
        covariance[np.triu_indices(width)] = take(tensors, "covariance", None)
        bank = dequantise(tensors, "bank", width).reshape(-1, PATCHES_A_PHOTO, width)
        return cls(mean, covariance + np.triu(covariance, 1).T, bank)

    def to_bytes(self) -> bytes:
        width = len(self.mean)
        return safetensors.numpy.save(
            {
                "mean": self.mean,
                "covariance": self.covariance[np.triu_indices(width)].astype(np.float16),
                **quantise("bank", self.bank.reshape(-1, width)),
            }
        )

    @cached_property
    def whitened_covariance(self) -> Floats:
        """(width, width): the covariance of ordinary photos' whitened patches, with trace one."""
        covariance = self.whiten.matrix @ self.covariance @ self.whiten.matrix
        return np.asarray(covariance / np.trace(covariance), np.float32)

    @cached_property
    def whiten(self) -> Whitening:
        values, vectors = np.linalg.eigh(self.covariance.astype(np.float64))
        shrunk = (1 - _SHRINKAGE) * values + _SHRINKAGE * values.mean()
        # The symmetric root is unique, so it does not depend on the solver's choice of vectors.
        return Whitening(self.mean, ((vectors / np.sqrt(shrunk)) @ vectors.T).astype(np.float32))
