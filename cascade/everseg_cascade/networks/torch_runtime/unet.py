"""The pixel heads' network on torch, for training it and for serving it on a GPU."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from everseg_cascade.networks.hardware import Device
from everseg_cascade.networks.tiles import CELL
from everseg_cascade.networks.torch_runtime.accelerator import open_accelerator
from everseg_cascade.networks.unet import DILATIONS, KERNELS, LEVELS, LOG_OFFSET, UNetWeights
from everseg_core.arrays import Bytes, Floats

Layer = Callable[[str, Tensor, int, int], Tensor]
"""Applies the named one of `KERNELS` at a stride and a dilation, with its ReLU if it has one."""


def channels(colour: Tensor) -> Tensor:
    """RGB (batch, 3, height, width), from 0 to 255, with log grey added as a fourth channel."""
    return torch.cat([colour, (colour.mean(1, keepdim=True) + LOG_OFFSET).log()], 1)


def forward(layer: Layer, state: Tensor, tokens: Tensor | None) -> tuple[Tensor, Tensor]:
    """The U-Net's logits and flows for a batch of normalised `channels`. Mirrors `unet_graph`."""
    skips = []
    for level in LEVELS:
        state = layer(f"skip{level}", layer(f"down{level}", state, 2, 1), 1, 1)
        skips.append(state)
    state = layer("bottom", state, 2, 1)
    state = state if tokens is None else state + tokens
    for dilation in DILATIONS:
        state = state + layer(f"context{dilation}", state, 1, dilation)
    coarse = _enlarged(layer("coarse", state, 1, 1), CELL)
    for level in reversed(LEVELS):
        state = _enlarged(layer(f"narrow{level}", state, 1, 1), 2) + skips[level]
        state = layer(f"up{level}", state, 1, 1)
    logits = functional.pixel_shuffle(layer("fine", state, 1, 1), 2) + coarse
    return logits[:, 0], layer("centres", state, 1, 1)


def run_unet(
    device: Device, weights: UNetWeights, pixels: Bytes, tokens: Floats
) -> tuple[Floats, Floats]:
    """Run the U-Net on torch. With `device` bound, this is a `UNet`."""
    accelerator = open_accelerator(device)

    def run() -> list[Floats]:
        held = accelerator.resident(weights).arrays

        def layer(name: str, state: Tensor, stride: int, dilation: int) -> Tensor:
            padding = dilation * (KERNELS[name][-1] // 2)
            weight, bias = held[f"{name}.weight"], held[f"{name}.bias"]
            state = functional.conv2d(state, weight, bias, stride, padding, dilation)
            return state.relu_() if padding else state

        colour = channels(accelerator.upload(pixels)[None].permute(0, 3, 1, 2).float())
        state = (colour - held["mean"]) / held["spread"]
        return accelerator.download(forward(layer, state, accelerator.upload(tokens)[None]))

    [logits], [flows] = accelerator.call(run)
    return logits, flows


def _enlarged(maps: Tensor, factor: int) -> Tensor:
    return functional.interpolate(maps, scale_factor=factor, mode="bilinear")
