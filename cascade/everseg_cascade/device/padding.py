"""A ViT on a batch of photos with different aspects, whose patches are padded to one length.

Attention masks the padding out, so it changes no token.
"""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from everseg_cascade.features import PatchLayout
from everseg_cascade.networks.geometry import Geometry
from everseg_cascade.networks.torch_runtime.network import Network, Outputs, is_plain_vit
from everseg_core.arrays import Bytes
from everseg_core.media.photo import Size

_MAX_ASPECT = 3
_ALIGNMENT = 8
"""Tensor cores want each axis to be a multiple of this."""
_MASKED = -1e4


def can_pad(network: Network) -> bool:
    """Whether images may be padded, which needs a plain ViT with a class token.

    Without that token, the summary is a mean over patches, and would include the padding.
    """
    return is_plain_vit(network.model) and network.model.cls_token is not None


def common_sizes(geometry: Geometry) -> set[Size]:
    aspects = np.geomspace(1 / _MAX_ASPECT, _MAX_ASPECT, 2001)
    return {geometry.input_size(Size(round(10_000 * aspect), 10_000)) for aspect in aspects}


class PaddedBackbone:
    """A ViT on padded batches. Input sizes are rows of tables, so a new one needs no new graph."""

    def __init__(self, network: Network, stride: int, sizes: Iterable[Size]) -> None:
        self._network, self._stride = network, stride
        grids = sorted({(size.height // stride, size.width // stride) for size in sizes})
        self._numbers = {grid: number for number, grid in enumerate(grids)}
        prefix, projection = network.model.num_prefix_tokens, network.model.patch_embed.proj
        self._length = _aligned(max(map(math.prod, grids)) + prefix) - prefix
        self._row = _aligned(3 * stride**2 + 1)  # A spare byte carries the grid's number.

        def pad_row(values: Tensor) -> Tensor:
            return functional.pad(values, (0, self._row - values.shape[-1]))

        def padded(rows: Iterable[Tensor]) -> Tensor:
            stacked = [functional.pad(one, (0, 0, 0, self._length - len(one))) for one in rows]
            return torch.stack(stacked).to(network.mean.device)

        self._mean, self._scale = (
            pad_row(one.repeat(stride**2)) for one in (network.mean, network.scale)
        )
        self._weight = pad_row(projection.weight.permute(0, 2, 3, 1).flatten(1))
        self._positions = padded(network.positions(*grid).flatten(0, 1) for grid in grids)
        layouts = [PatchLayout.of(*grid) for grid in grids]
        self._window = padded(torch.tensor(layout.window) for layout in layouts)
        self._valid = padded(torch.tensor(layout.valid) for layout in layouts)
        self._distance_costs = torch.tensor(layouts[0].distance_costs).to(network.mean.device)
        mask = functional.pad(_MASKED * (1 - self._valid[..., 0]), (prefix, 0))
        self._mask = mask.to(network.mean.dtype)[:, None, None]

    def pack(self, pixels: Bytes) -> Bytes | None:
        """Pack (height, width, 3) pixels into a row of bytes a patch. None for an unknown size."""
        stride = self._stride
        rows, columns = pixels.shape[0] // stride, pixels.shape[1] // stride
        if (number := self._numbers.get((rows, columns))) is None:
            return None
        packed = np.zeros((self._length, self._row), np.uint8)
        patches = packed[: rows * columns, : 3 * stride**2].reshape(rows, columns, stride, -1)
        patches[:] = pixels.reshape(rows, stride, columns, -1).swapaxes(1, 2)
        packed[0, -1] = number
        return packed

    def __call__(self, packed: Tensor) -> tuple[Outputs, PatchLayout]:
        embed, numbers = self._network.model.patch_embed, packed[:, 0, -1].long()
        tokens = functional.linear(
            (packed - self._mean) * self._scale, self._weight, embed.proj.bias
        )
        tokens = embed.norm(tokens) + self._positions[numbers]
        patches, middle, summary = self._network.transform(tokens, self._mask[numbers])
        layout = batch_layout(self._window[numbers], self._valid[numbers], self._distance_costs)
        return (patches.half(), middle.half(), summary.half()), layout


def batch_layout(window: Tensor, valid: Tensor, distance_costs: Tensor) -> PatchLayout:
    batch, length = valid.shape[:2]
    first = torch.arange(0, batch * length, length, device=valid.device)[:, None, None]
    return PatchLayout(
        (1, length), window, valid, valid.sum(1, keepdim=True), distance_costs, first
    )


def _aligned(count: int) -> int:
    return math.ceil(count / _ALIGNMENT) * _ALIGNMENT
