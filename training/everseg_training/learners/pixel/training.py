"""Training the U-Net, a stretch of steps at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from everseg_cascade.networks.hardware import Device
from everseg_cascade.networks.torch_runtime.unet import channels
from everseg_core.arrays import Bools, Floats
from everseg_core.parallel import map_ahead
from everseg_training.learners.pixel.crops import Batch, Cropper
from everseg_training.learners.pixel.muon import Muon
from everseg_training.learners.pixel.network import UNet
from everseg_training.learners.pixel.views import View, in_cells

_MUON_RATE, _ADAM_RATE, _WEIGHT_DECAY = 0.03, 0.01, 0.05
_WARM_UP = 20
_DECAY = 0.9
"""The share of the rates that is gone by the last step."""
_AVERAGED = 50
"""The network that is kept is an average over about so many steps."""
_MIN_SPREADS = (20, 20, 20, 0.2)


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """So that the class file does not depend on how many cores there are."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class Trainer:
    def __init__(self, views: Sequence[View], steps: int, seed: int, device: Device) -> None:
        """`device` is the backbone's, which may be a GPU that only ONNX Runtime can use."""
        self._device = device.value if torch.cuda.is_available() else "cpu"
        self._steps, self._seed, self.done = steps, seed, 0
        sample = np.concatenate([view.pixels[::7, ::7].reshape(-1, 3) for view in views])
        values = channels(torch.tensor(sample, dtype=torch.float32)[..., None, None])
        spread = values.std(0).maximum(torch.tensor(_MIN_SPREADS).view(-1, 1, 1))
        width = 1 if views[0].tokens is None else views[0].tokens.shape[2]
        self._network = UNet(values.mean(0), spread, width, np.random.default_rng(seed))
        self._network.to(self._device)
        self.average = deepcopy(self._network).eval()
        inner = self._network.inner_kernels
        self._muon = Muon(inner, _WEIGHT_DECAY)
        rest = [one for one in self._network.parameters() if all(one is not k for k in inner)]
        self._adam = torch.optim.AdamW(rest, weight_decay=_WEIGHT_DECAY, fused=True)

    def train(self, views: Sequence[View], until: float, with_tokens: int) -> Iterator[None]:
        """Yields after each step, up to a share of them all. So many crops get their tokens."""
        mistakes = (
            {view: self._mistakes(view, with_tokens > 0) for view in views} if self.done else {}
        )
        cropper = Cropper(views, mistakes)

        def batch(step: int) -> Batch:
            return cropper.batch(np.random.default_rng([self._seed, step]), with_tokens)

        for one in map_ahead(batch, range(self.done, round(until * self._steps)), 1):
            self._step(one.to(self._device))
            yield

    def logits(self, view: View, with_tokens: bool) -> Floats:
        """(height, width), from the average."""

        def as_batch(maps: np.ndarray) -> Tensor:
            return torch.tensor(maps[None], device=self._device).float().permute(0, 3, 1, 2)

        tokens = as_batch(view.tokens) if with_tokens and view.tokens is not None else None
        with torch.no_grad():
            logits, _ = self.average(self.average.normalised(as_batch(view.pixels)), tokens)
        return np.asarray(logits[0].cpu().numpy(), np.float32)

    def _mistakes(self, view: View, with_tokens: bool) -> Bools:
        """Claims well away from the class. Those beside it are as often the labels' fault."""
        near = cv2.dilate(view.cells()[0].view(np.uint8), np.ones((3, 3), np.uint8)) > 0
        claimed = (self.logits(view, with_tokens) > -1) & (view.labels[..., 1] > 127)
        return np.asarray(in_cells(claimed) & ~near)

    def _step(self, batch: Batch) -> None:
        network, self.done = self._network, self.done + 1
        state = network.normalised(batch.pixels) * batch.contrast + batch.shift
        state = state.contiguous(memory_format=torch.channels_last)
        network.zero_grad()
        logits, flows = network(state, batch.tokens)
        torch.autograd.backward(loss_of(logits, flows, batch))
        rate = min(self.done / _WARM_UP, 1) * (1 - _DECAY * self.done / self._steps)
        self._adam.param_groups[0]["lr"] = _ADAM_RATE * rate
        self._adam.step()
        self._muon.step(_MUON_RATE * rate)
        share = max(1 / _AVERAGED, 4 / (self.done + 3))
        pairs = zip(self.average.state_dict().values(), network.state_dict().values(), strict=True)
        for average, latest in pairs:
            if average.is_floating_point():
                average.lerp_(latest, share)


def loss_of(logits: Tensor, flows: Tensor, batch: Batch) -> Tensor:
    """Cross-entropy and Dice on the mask. On the centres, every object weighs much the same."""
    share, known = batch.labels.unbind(1)
    belief = logits.sigmoid() * known
    loss = functional.binary_cross_entropy_with_logits(logits, share, known, reduction="sum")
    loss = loss / (known.sum() + 1)
    loss = loss + 1 - (2 * (belief * share).sum() + 1) / ((belief + share * known).sum() + 1)
    if not batch.flows[:, 3].any():
        return loss
    share, known = functional.avg_pool2d(batch.labels, 2).unbind(1)
    inside, outside = batch.flows[:, 3] * known, (1 - share) * known / (known.sum() + 1)
    inside = inside / (inside.sum() + 1e-6)
    depth = (flows[:, 0].sigmoid() - batch.flows[:, 0]).square()
    way = (flows[:, 1:] - batch.flows[:, 1:3]).square().sum(1)
    return loss + 4 * (depth * (inside + outside)).sum() + 2 * (way * inside).sum()
