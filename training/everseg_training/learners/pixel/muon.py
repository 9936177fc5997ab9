"""Muon (Jordan et al., 2024) for convolutions. `torch.optim.Muon` takes only matrices."""

from collections.abc import Sequence

import torch
from torch import Tensor

_MOMENTUM = 0.9
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_ROUNDS = 4


class Muon:
    def __init__(self, kernels: Sequence[Tensor], weight_decay: float) -> None:
        self._momenta = [(kernel, torch.zeros_like(kernel)) for kernel in kernels]
        self._weight_decay = weight_decay

    def step(self, rate: Tensor) -> None:
        with torch.no_grad():
            for kernel, momentum in self._momenta:
                assert kernel.grad is not None
                ahead = kernel.grad.lerp(momentum.lerp_(kernel.grad, 1 - _MOMENTUM), _MOMENTUM)
                update = _orthogonalised(ahead.reshape(len(kernel), -1)).view(kernel.shape)
                kernel.mul_(1 - self._weight_decay * rate).addcmul_(update, -rate)


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Roughly the nearest matrix whose singular values are all one."""
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / (matrix.square().sum().sqrt() + 1e-7)
    for _ in range(_ROUNDS):
        gram = matrix @ matrix.T
        matrix = a * matrix + (b * gram + c * gram @ gram) @ matrix
    return matrix
