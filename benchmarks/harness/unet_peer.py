"""The field's usual answer: an ImageNet ResNet-18 with a U-Net's decoder, all of it trained.

It gets the pixel head's own tiles, crops, losses and steps.
"""

import time
from collections.abc import Sequence

import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from everseg_training.learners.pixel.crops import Batch, Cropper
from everseg_training.learners.pixel.training import flow_loss
from everseg_training.learners.pixel.views import View
from everseg_training.learners.torch_training import mask_loss, torch_threads

_DECODER = (256, 128, 64, 32)


def _convolution(inputs: int, outputs: int) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class ResNetUNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = timm.create_model("resnet18.a1_in1k", pretrained=True, features_only=True)
        below, skips = (512, *_DECODER[:-1]), (256, 128, 64, 64)
        self.decoder = nn.ModuleList(
            nn.Sequential(_convolution(inputs + skip, width), _convolution(width, width))
            for inputs, skip, width in zip(below, skips, _DECODER, strict=True)
        )
        self.out = nn.Conv2d(_DECODER[-1], 7, 1)

    def forward(
        self, colour: Tensor, contrast: Tensor | float = 1, shift: Tensor | float = 0
    ) -> tuple[Tensor, Tensor]:
        *skips, state = self.encoder((colour / 255 - 0.45) / 0.225 * contrast + shift)
        for layer, skip in zip(self.decoder, reversed(skips), strict=True):
            state = layer(torch.cat([functional.interpolate(state, skip.shape[2:]), skip], 1))
        maps = self.out(state)
        return functional.pixel_shuffle(maps[:, :4], 2)[:, 0], maps[:, 4:]


def train_peer(views: Sequence[View], steps: int) -> tuple[ResNetUNet, float]:
    """The network, and the processor seconds that its steps took."""
    torch.manual_seed(0)
    network, cropper, rng = ResNetUNet(), Cropper(views, {}), np.random.default_rng(0)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, total_steps=steps)
    started = time.process_time()
    with torch_threads(1):
        for _ in range(steps):
            arrays = cropper.batch(rng, 0)[:-1]
            batch = Batch(*(torch.from_numpy(one).permute(0, 3, 1, 2) for one in arrays))
            optimiser.zero_grad()
            outputs = network(batch.pixels, batch.contrast, batch.shift[:, :3])
            loss = mask_loss(outputs[0], *batch.labels.unbind(1))
            torch.autograd.backward(loss + flow_loss(outputs[1], batch))
            optimiser.step()
            schedule.step()
    return network.eval(), time.process_time() - started


def peer_iou(network: ResNetUNet, views: Sequence[View]) -> float:
    """In percent, over the tiles' working pixels."""
    both = either = 0
    for view in views:
        with torch.no_grad():
            mask = network(torch.tensor(view.pixels[None]).permute(0, 3, 1, 2))[0][0].numpy() > 0
        truth, known = np.moveaxis(view.labels > 127, 2, 0)
        both += np.count_nonzero(mask & truth)
        either += np.count_nonzero(mask & known | truth)
    return 100 * both / max(either, 1)
