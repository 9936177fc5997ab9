"""Training the router: one layer on each picture's best patches, with BCE."""

from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor
from torch.nn import functional

from everseg_cascade.routers.linear import POOLED_PATCHES
from everseg_cascade.tensors import Tensors
from everseg_training.learners.cogcas.samples import CogcasSample

_ROUNDS = 2
_DECAY = 1e-3

# The positives' share of the loss. Synthetic negatives are easier than real photos, and would make
# the router fire too readily if they counted the same.
_PRIOR_AGAINST_PHOTOS = 0.3
_PRIOR_AGAINST_MADE = 0.1


def train_router(positives: Sequence[CogcasSample], negatives: Sequence[CogcasSample]) -> Tensors:
    weight, bias = _train(positives, negatives)
    return {"router.weight": weight.numpy(), "router.bias": bias.numpy()}


def _train(
    positives: Sequence[CogcasSample], negatives: Sequence[CogcasSample]
) -> tuple[Tensor, Tensor]:
    """Alternate between picking each picture's best patches and fitting the weights to them."""
    priors = [_PRIOR_AGAINST_PHOTOS if s.source is None else _PRIOR_AGAINST_MADE for s in negatives]
    prior = fmean(priors or [1])
    is_positive = torch.arange(len(positives) + len(negatives)) < len(positives)
    shares = torch.where(is_positive, prior / len(positives), (1 - prior) / max(len(negatives), 1))
    # Start from the mean direction of the patches under the masks.
    inside = torch.stack([(s.share * s.labelled) @ s.whitened.float() for s in positives])
    weight, bias = functional.normalize(inside).mean(0), torch.zeros(1)
    for _ in range(_ROUNDS):
        pooled = torch.stack([_pooled(sample, weight) for sample in (*positives, *negatives)])
        weight, bias = _fit(pooled, is_positive.float(), shares)
    return weight, bias


def _pooled(sample: CogcasSample, weight: Tensor) -> Tensor:
    patches = sample.whitened.float()
    return patches[(patches @ weight).topk(min(POOLED_PATCHES, len(patches))).indices].mean(0)


def _fit(pooled: Tensor, labels: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    weight, bias = (torch.zeros(size, requires_grad=True) for size in (pooled.shape[1], 1))
    optimiser = torch.optim.LBFGS(
        [weight, bias], max_iter=50, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimiser.zero_grad()
        logits = pooled @ weight + bias
        bce = functional.binary_cross_entropy_with_logits(logits, labels, shares, reduction="sum")
        total = bce + _DECAY / 2 * weight @ weight
        total.backward()
        return total.detach()

    optimiser.step(loss)
    return weight.detach(), bias.detach()
