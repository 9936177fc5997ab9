"""Training an adapter and its linear head, a stretch of steps at a time."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from everseg_cascade.engine import Engine
from everseg_cascade.heads.adapter import CELLS, AdapterHead
from everseg_cascade.heads.ridge import RidgeHead
from everseg_cascade.networks.adapter import BLOCKS, Adapter, adapter_shapes
from everseg_cascade.networks.hardware import Device
from everseg_cascade.networks.torch_runtime.adapter import run_adapted
from everseg_cascade.networks.torch_runtime.network import Network
from everseg_core.arrays import Floats
from everseg_core.parallel import map_ahead
from everseg_training.cache import derived_from
from everseg_training.learners.adapter.crops import View, crops
from everseg_training.learners.torch_training import TrainingDevice, mask_loss
from everseg_training.training_set import pooled

_BATCH = 2
_ADAPTER_RATE = 8e-4
_HEAD_RATE = 3e-3
_WARM_UP_SHARE = 0.08
_DECAY = 0.95
"""The share by which the learning rates have fallen at the last step."""
_AVERAGED_SHARE = 0.1
"""The kept weights are a moving average over about this share of the steps."""
_DROPOUT = 0.1
_START_PHOTOS = 24
_START_RIDGE = 0.1
_START_SLOPE = 12
_START_SHARE = 0.42
"""The head starts as a ridge regression of each patch's cover, with logit 0 at this share."""


class Trainer:
    def __init__(
        self, network: Network, views: Sequence[View], engine: Engine, steps: int, seed: int
    ) -> None:
        """The head starts from a fit to `views`, so that the first gradients are about right."""
        self._steps, self._seed, self._stride, self.done = steps, seed, engine.network.stride, 0
        self._device = TrainingDevice(Device(engine.runtime.device))
        mean, self._spread, weight, bias = _first_head(views[:_START_PHOTOS], engine)
        rng, width = np.random.default_rng(seed), engine.network.width
        start = {
            name: rng.normal(0, shape[1] ** -0.5 * name.endswith("down"), shape)
            for name, shape in adapter_shapes(width).items()
        }
        start |= {"weight": np.tile(weight[:, None], CELLS**2), "bias": np.full(CELLS**2, bias)}
        self._device.call(partial(self._prepare, network, start, mean))

    def train(self, views: Sequence[View], until: float) -> Iterator[None]:
        """Train until the share `until` of all steps is done, yielding after each step."""

        def batch(step: int) -> tuple[Floats, Floats, Floats]:
            rng = np.random.default_rng([self._seed, step])
            kept = (rng.random((_BATCH, 1, 1, len(self._mean))) > _DROPOUT) / (1 - _DROPOUT)
            return *crops(views, _BATCH, self._stride, rng), kept.astype(np.float32)

        for arrays in map_ahead(batch, range(self.done, round(until * self._steps)), 1):
            self._device.call(partial(self._step, *arrays))
            self.done += 1
            yield

    def head(self, ridge: RidgeHead) -> AdapterHead:
        """The head with the moving average of the trained weights."""

        def read() -> AdapterHead:
            weight = self._average["weight"] / self._spread
            bias = self._average["bias"] - self._mean @ weight
            arrays = {n: one.cpu().numpy() for n, one in self._folded(self._average).items()}
            return AdapterHead(ridge, Adapter(arrays), weight.cpu().numpy(), bias.cpu().numpy())

        return self._device.call(read)

    def _prepare(self, network: Network, start: dict[str, np.ndarray], mean: Floats) -> None:
        on_device = partial(torch.tensor, dtype=torch.float32, device=self._device.name)
        self._network = network.requires_grad_(False).to(self._device.name)
        self._mean, self._gains = on_device(mean), _gains(self._network)
        self._weights = {name: on_device(one, requires_grad=True) for name, one in start.items()}
        self._average = {name: one.detach().clone() for name, one in self._weights.items()}
        *adapter, weight, bias = self._weights.values()
        groups = [{"params": adapter}, {"params": [weight, bias]}]
        self._adam = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)

    def _folded(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: weights[name] * gain for name, gain in self._gains.items()}

    def _step(self, *arrays: Floats) -> None:
        pixels, labels, kept = (torch.from_numpy(one).to(self._device.name) for one in arrays)
        covered, known = labels.unbind(-1)
        weights = self._weights
        self._adam.zero_grad()
        with torch.enable_grad():
            with self._device.mixed_precision():
                outputs = run_adapted(self._network, pixels, self._folded(weights))
            tokens = torch.cat(outputs[:2], -1).float()
            cells = (tokens - self._mean) * (kept / self._spread) @ weights["weight"]
            logits = functional.pixel_shuffle((cells + weights["bias"]).permute(0, 3, 1, 2), CELLS)
            logits = functional.interpolate(logits, known.shape[1:], mode="bilinear")[:, 0]
            share = (covered / known.clamp(min=0.01)).clamp(max=1)
            torch.autograd.backward(mask_loss(logits, share, known))
        torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
        share_done, warm_up = self.done / self._steps, max(_WARM_UP_SHARE * self._steps, 10)
        level = min((self.done + 1) / warm_up, 1) * (1 - _DECAY * share_done)
        for group, rate in zip(self._adam.param_groups, (_ADAPTER_RATE, _HEAD_RATE), strict=True):
            group["lr"] = rate * level
        self._adam.step()
        for name, average in self._average.items():
            average.lerp_(weights[name].detach(), 1 / max(_AVERAGED_SHARE * self._steps, 1))


def _gains(network: Network) -> dict[str, Tensor]:
    """The factor that multiplies each adapter array before it is used or stored.

    With these, a branch trains as if it came after its block's norm gain and before the layer
    scale.
    """
    blocks, one = network.model.blocks, network.mean.new_ones(network.model.embed_dim)
    rows = [blocks[max(row, -len(blocks))] for row in range(-BLOCKS, 0)]
    return dict.fromkeys(adapter_shapes(len(one)), one[0]) | {
        "qkv.down": torch.stack([block.norm1.weight for block in rows])[..., None],
        "fc1.down": torch.stack([block.norm2.weight for block in rows])[..., None],
        "proj.up": torch.stack([block.ls1(one) for block in rows])[:, None],
        "fc2.up": torch.stack([block.ls2(one) for block in rows])[:, None],
    }


def _first_head(views: Sequence[View], engine: Engine) -> tuple[Floats, float, Floats, float]:
    """The frozen tokens' mean and spread, and a weight and a bias on tokens normalised by them."""
    runtime = engine.runtime

    def patches(view: View) -> tuple[Floats, Floats]:
        with derived_from(view.photo):  # The patch head has cached these.
            [raw] = runtime.run(view.pixels[None])
        tokens = np.concatenate([raw.patches, raw.middle], 2, dtype=np.float32)
        shares = pooled(view.labels[..., 0] > 127, (len(tokens), tokens.shape[1]))
        return tokens.reshape(len(shares), -1), shares

    parts = zip(*map_ahead(patches, views, runtime.concurrency), strict=True)
    tokens, shares = map(np.concatenate, parts)
    mean = tokens.mean(0)
    spread = max(float((tokens - mean).std()), 1e-3)
    tokens = (tokens - mean) / np.float32(spread)
    scatter = tokens.T @ tokens / len(tokens) + _START_RIDGE * np.eye(len(mean))
    weight = np.linalg.solve(scatter, tokens.T @ (shares - shares.mean()) / len(tokens))
    return mean, spread, _START_SLOPE * weight, _START_SLOPE * (float(shares.mean()) - _START_SHARE)
