"""Training the U-Net, a stretch of steps at a time."""

import warnings
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import partial

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from everseg_cascade.networks.hardware import Device
from everseg_cascade.networks.torch_runtime.accelerator import (
    CapturedFunction,
    Results,
)
from everseg_cascade.networks.torch_runtime.unet import channels
from everseg_core.arrays import Bools, Floats
from everseg_core.parallel import map_ahead
from everseg_training.learners.pixel.crops import Batch, Cropper
from everseg_training.learners.pixel.muon import Muon
from everseg_training.learners.pixel.network import UNet
from everseg_training.learners.pixel.views import View, in_cells
from everseg_training.learners.torch_training import TrainingDevice, mask_loss

_MUON_RATE = 0.03
_ADAM_RATE = 0.01
_WEIGHT_DECAY = 0.05
_WARM_UP = 20
_DECAY = 0.9
"""The share by which the learning rates have fallen at the last step."""
_AVERAGED = 50
"""The kept network is a moving average over about this many steps."""
_MIN_SPREADS = (20, 20, 20, 0.2)
_GPU_CROPPERS = 3
"""Threads that make batches. A GPU takes them faster than one thread can."""


# A captured function's first call is uncaptured on purpose.
warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")


class PixelTrainer:
    """Trains the U-Net. On a GPU a step is a thousand small kernels, replayed as one graph."""

    def __init__(self, views: Sequence[View], steps: int, seed: int, device: Device) -> None:
        self._device = TrainingDevice(device)
        self._steps, self._seed, self.done = steps, seed, 0
        self._has_flows = any(view.flows is not None for view in views)
        sample = np.concatenate([view.pixels[::7, ::7].reshape(-1, 3) for view in views])
        values = channels(torch.tensor(sample, dtype=torch.float32)[..., None, None])
        spread = values.std(0).maximum(torch.tensor(_MIN_SPREADS).view(-1, 1, 1))
        width = 1 if views[0].tokens is None else views[0].tokens.shape[2]
        self._network = UNet(values.mean(0), spread, width, np.random.default_rng(seed))
        self.average = deepcopy(self._network).eval()
        self._device.call(self._prepare)

    def train(self, views: Sequence[View], until: float, with_tokens: int) -> Iterator[None]:
        """Train until the share `until` of all steps is done, yielding after each step.

        `with_tokens` is the number of crops in a batch that get tokens.
        """
        mistakes = (
            {view: self._mistakes(view, with_tokens > 0) for view in views} if self.done else {}
        )
        cropper = Cropper(views, mistakes)

        def arrays(step: int) -> list[Floats]:
            """The step's inputs: its rate factor and averaging share, then a `Batch`."""
            rate = min((step + 1) / _WARM_UP, 1) * (1 - _DECAY * (step + 1) / self._steps)
            schedule = np.array([rate, max(1 / _AVERAGED, 4 / (step + 4))], np.float32)
            batch = cropper.batch(np.random.default_rng([self._seed, step]), with_tokens)
            return [schedule, *(part for part in batch if part is not None)]

        captured = self._device.gpu and CapturedFunction(self._device.gpu, self._step, (1,))
        steps, threads = (
            range(self.done, round(until * self._steps)),
            _GPU_CROPPERS if captured else 1,
        )
        for inputs in map_ahead(arrays, steps, threads):
            if captured:
                self._device.call(partial(captured, [inputs]))
            else:
                self._step(*(torch.from_numpy(array)[None] for array in inputs))
            self.done += 1
            yield

    def logits(self, view: View, with_tokens: bool) -> Floats:
        """(height, width): the averaged network's logits for a view."""

        def as_batch(maps: np.ndarray) -> Tensor:
            return torch.tensor(maps[None], device=self._device.name).float().permute(0, 3, 1, 2)

        def run() -> Floats:
            tokens = as_batch(view.tokens) if with_tokens and view.tokens is not None else None
            with torch.no_grad():
                logits, _ = self.average(self.average.normalised(as_batch(view.pixels)), tokens)
            return np.asarray(logits[0].cpu().numpy(), np.float32)

        return self._device.call(run)

    def _prepare(self) -> None:
        network = self._network.to(self._device.name)
        self.average.to(self._device.name)
        inner = network.inner_kernels
        self._muon = Muon(inner, _WEIGHT_DECAY)
        rest = [one for one in network.parameters() if all(one is not k for k in inner)]
        self._adam_rate = torch.zeros((), device=self._device.name)
        self._adam = torch.optim.AdamW(
            rest,
            self._adam_rate,
            weight_decay=_WEIGHT_DECAY,
            fused=True,
            capturable=bool(self._device.gpu),
        )

    def _mistakes(self, view: View, with_tokens: bool) -> Bools:
        """The cells with false alarms. Cells next to the class are skipped as label noise."""
        near = cv2.dilate(view.cells()[0].view(np.uint8), np.ones((3, 3), np.uint8)) > 0
        claimed = (self.logits(view, with_tokens) > -1) & (view.labels[..., 1] > 127)
        return np.asarray(in_cells(claimed) & ~near)

    def _step(self, schedule: Tensor, *parts: Tensor) -> Results:
        """One step, on inputs with a leading axis of 1. It reads nothing back, for capture."""
        # Channels stay last in memory, where convolutions are fastest.
        network, batch = self._network, Batch(*(part[0].permute(0, 3, 1, 2) for part in parts))
        rate, share = schedule[0]
        state = network.normalised(batch.pixels) * batch.contrast + batch.shift
        network.zero_grad()
        with torch.enable_grad():
            logits, flows = network(
                state.contiguous(memory_format=torch.channels_last), batch.tokens
            )
            loss = mask_loss(logits, *batch.labels.unbind(1))
            torch.autograd.backward(loss + flow_loss(flows, batch) if self._has_flows else loss)
        self._adam_rate.copy_(_ADAM_RATE * rate)
        self._adam.step()
        self._muon.step(_MUON_RATE * rate)
        pairs = zip(self.average.state_dict().values(), network.state_dict().values(), strict=True)
        for average, latest in pairs:
            if average.is_floating_point():
                average.lerp_(latest, share)
        return [], []


def flow_loss(flows: Tensor, batch: Batch) -> Tensor:
    """The loss on depth and flows, weighting objects about equally. Zero without an object."""
    share, known = functional.avg_pool2d(batch.labels, 2).unbind(1)
    inside, outside = batch.flows[:, 3] * known, (1 - share) * known / (known.sum() + 1)
    inside = inside / (inside.sum() + 1e-6)
    depth = (flows[:, 0].sigmoid() - batch.flows[:, 0]).square()
    direction = (flows[:, 1:] - batch.flows[:, 1:3]).square().sum(1)
    loss = 4 * (depth * (inside + outside)).sum() + 2 * (direction * inside).sum()
    return torch.mul(loss, batch.flows[:, 3].amax() > 0)
