"""The asymmetric loss, its gradient compensation (CGC), and the synthesised unknown (SPU)."""

import torch
from torch import Tensor, nn

BETA = 0.2
"""Both parameters of the distribution that SPU draws its coefficients from."""

_MARGIN = 0.05
_FOCUS = 4
_TINY = 1e-6


def asymmetric_loss(logits: Tensor, truth: Tensor) -> Tensor:
    """The asymmetric loss of each logit. Easy negatives cost nothing."""
    shifted = (logits.sigmoid() - _MARGIN).clamp(min=0)
    return -torch.where(
        truth, nn.functional.logsigmoid(logits), shifted**_FOCUS * (-shifted).log1p()
    )


@torch.no_grad()
def compensation(logits: Tensor, truth: Tensor, old_steps: Tensor) -> Tensor:
    """CGC's (images, classes) weights. The old classes come first; `old_steps` has their steps."""
    old = len(old_steps)
    gradients = (logits[:, :old].sigmoid() - truth[:, :old].float()).abs()
    groups = 2 * old_steps + truth[:, :old]
    means = groups.flatten().bincount(gradients.flatten()) / groups.flatten().bincount()
    weights = torch.ones_like(logits)
    weights[:, :old] = gradients / means[groups].clamp(min=_TINY)
    return weights


def synthesise_unknown(features: Tensor, truth: Tensor, draws: Tensor) -> Tensor:
    """A mix of the absent classes' features, for each image that has an absent class.

    `features` is (images, classes, width); `truth` and the Beta `draws` are (images, classes).
    """
    directions = nn.functional.normalize(features.detach(), dim=-1)
    present = truth.sum(1, keepdim=True)
    summed = (directions * truth[..., None]).sum(1, keepdim=True)
    related = ((directions * summed).sum(-1) / present.clamp(min=1)).clamp(min=_TINY)
    weights = draws.clamp(min=_TINY) * torch.where(present > 0, related, 1) * ~truth
    usable = ~truth.all(1)
    shares = weights[usable] / weights[usable].sum(1, keepdim=True)
    return (shares[..., None] * features[usable]).sum(1)
