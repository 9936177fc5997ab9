"""Training the binary ASPP head. The cascade's `heads.aspp` runs the same network in NumPy."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from everseg_cascade.heads.aspp import RATES
from everseg_cascade.networks.reference import Reference
from everseg_cascade.tensors import Tensors
from everseg_training.learners.cogcas.samples import CogcasSample

CHANNELS = 32
PATCH_STEPS = 300
PICTURE_STEPS = 40

_PATCHES_A_STEP = 1024
_PICTURES_A_STEP = 6
_PATCH_RATE = 2e-2
_PICTURE_RATE = 1e-3
_FOCAL_ALPHA = 0.25
_FOCAL_GAMMA = 2


class Aspp(nn.Module):
    def __init__(self, reference: Reference, channels: int = CHANNELS) -> None:
        super().__init__()
        self.centre = torch.tensor(reference.mean)
        self.spread = float(np.sqrt(np.trace(reference.covariance)))
        self.reduce = nn.Linear(len(self.centre), channels)
        self.point = nn.Linear(channels, channels)
        self.atrous = nn.ModuleList(
            nn.Conv2d(channels, channels, 3, padding=rate, dilation=rate) for rate in RATES
        )
        self.pooled = nn.Linear(channels, channels)
        self.project = nn.Linear((len(RATES) + 2) * channels, channels)
        self.output = nn.Linear(channels, 2)
        with torch.no_grad():
            self.reduce.weight.normal_(std=0.5)  # its inputs have about unit length
            self.project.weight[:, :channels] *= 2
            self.project.weight[:, channels:] = 0  # so that it starts as `without_context`

    def forward(self, tokens: Tensor, grid: tuple[int, int]) -> Tensor:
        """One picture's (patches, width) to the foreground's logits, (patches,)."""
        reduced = self._reduced(tokens)
        planes = reduced.T.reshape(-1, *grid)
        branches = [
            self.point(reduced),
            *(convolution(planes).flatten(1).T for convolution in self.atrous),
            self.pooled(reduced.mean(0)).expand_as(reduced),
        ]
        return self._logits(self.project(torch.cat(branches, 1).relu()))

    def without_context(self, tokens: Tensor) -> Tensor:
        """The 1x1 branch alone, which takes patches from any mix of pictures."""
        point = self.point(self._reduced(tokens)).relu()
        weight = self.project.weight[:, : point.shape[1]]
        return self._logits(functional.linear(point, weight, self.project.bias))

    def tensors(self) -> Tensors:
        """The head's tensors, with the input's centring and scaling folded into the first layer."""
        state = {name: value.half() for name, value in self.state_dict().items()}
        weight = (self.reduce.weight.detach() / self.spread).half()
        state["reduce.weight"] = weight
        state["reduce.bias"] = self.reduce.bias.detach() - weight.float() @ self.centre
        return {f"head.{name}": value.numpy() for name, value in state.items()}

    def _reduced(self, tokens: Tensor) -> Tensor:
        weight = self.reduce.weight / self.spread
        bias = self.reduce.bias - weight @ self.centre
        return functional.linear(tokens.float(), weight, bias).relu()

    def _logits(self, projected: Tensor) -> Tensor:
        channels: Tensor = self.output(projected.relu())
        return channels[:, 1] - channels[:, 0]


def focal_and_dice(logits: Tensor, share: Tensor, labelled: Tensor) -> Tensor:
    """Focal plus Dice loss over a batch's patches, each weighted by its labelled fraction."""
    inside = logits.sigmoid()
    missed = share * (1 - inside) ** _FOCAL_GAMMA * functional.softplus(-logits)
    invented = (1 - share) * inside**_FOCAL_GAMMA * functional.softplus(logits)
    focal = labelled @ (_FOCAL_ALPHA * missed + (1 - _FOCAL_ALPHA) * invented)
    dice = (2 * labelled @ (inside * share) + 1e-6) / (labelled @ (inside + share) + 1e-6)
    return focal / labelled.sum().clamp(min=1e-6) + 1 - dice


def train_head(samples: Sequence[CogcasSample], reference: Reference, seed: int) -> Tensors:
    """Train on single patches first, and then on whole pictures with their context.

    Trained on a few dozen whole pictures from the start, the wide branches would overfit them.
    """
    tokens = torch.cat([sample.tokens for sample in samples])
    share = torch.cat([sample.share for sample in samples])
    labelled = torch.cat([sample.labelled for sample in samples])

    def patch_loss() -> Tensor:
        batch = torch.randint(len(tokens), (_PATCHES_A_STEP,))
        logits = head.without_context(tokens.index_select(0, batch))
        return focal_and_dice(logits, share[batch], labelled[batch])

    def picture_loss() -> Tensor:
        batch = [
            samples[index] for index in torch.randperm(len(samples))[:_PICTURES_A_STEP].tolist()
        ]
        return focal_and_dice(
            torch.cat(
                [head(sample.tokens, sample.grid) for sample in batch]
            ),  # grids differ in shape
            torch.cat([sample.share for sample in batch]),
            torch.cat([sample.labelled for sample in batch]),
        )

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        head = Aspp(reference)
        descend(head, patch_loss, PATCH_STEPS, _PATCH_RATE)
        descend(head, picture_loss, PICTURE_STEPS, _PICTURE_RATE)
    return head.tensors()


def descend(network: nn.Module, loss: Callable[[], Tensor], steps: int, rate: float) -> None:
    """AdamW, with one cycle that peaks at `rate`. `loss` draws a new batch each time."""
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=steps)
    for _ in range(steps):
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()
        schedule.step()
