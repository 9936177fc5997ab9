"""SAM 2's image encoder (Hiera and its neck), rearranged to do less work for the same result."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from everseg_cascade.networks.refiner import MASK_GRID
from everseg_training.networks.onnx_export import fused_attention

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class ImageEncoder(nn.Module):
    """From (1, height, width, 3) bytes to three feature maps in half precision.

    The two finer maps are grouped by the cell of `embedding` that they lie in: see `MaskDecoder`.
    """

    def __init__(self, sam: Any) -> None:
        super().__init__()
        hiera, decoder = sam.vision_encoder.backbone, sam.mask_decoder
        self.embed, self.stage_ends = hiera.patch_embed, hiera.stage_ends
        self.blocks = nn.ModuleList(map(_Block, hiera.blocks))
        self.position: Tensor = nn.Buffer(hiera._get_pos_embed(MASK_GRID).contiguous())
        self.mean: Tensor = nn.Buffer(255 * torch.tensor(MEAN))
        self.scale: Tensor = nn.Buffer(1 / (255 * torch.tensor(STD)))
        top, middle, fine, finest = sam.vision_encoder.neck.convs
        self.top, self.middle = _as_linear(top), _as_linear(middle)
        self.middle.bias.data += sam.no_memory_embedding.flatten()
        self.fine = _as_linear(fine, decoder.conv_s1)
        self.finest = _as_linear(finest, decoder.conv_s0)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        images = ((pixels.float() - self.mean) * self.scale).permute(0, 3, 1, 2)
        tokens, stages = (self.embed(images) + self.position)[0], []
        for index, block in enumerate(self.blocks):
            tokens = block(tokens)
            if index in self.stage_ends:
                stages.append(tokens)
        side = len(stages[3])
        middle = self.middle(stages[2]).reshape(side, 2, side, 2, -1)
        embedding = (middle + self.top(stages[3])[:, None, :, None]).reshape(4 * side**2, -1)
        side *= 2
        fine = self.fine(stages[1]).reshape(side, 2, side, 2, -1).transpose(1, 2)
        finest = self.finest(stages[0]).reshape(side, 2, 2, side, 2, 2, -1)
        finest = finest.permute(0, 3, 1, 4, 2, 5, 6)
        return (
            embedding.half(),
            fine.reshape(side**2, -1).half(),
            finest.reshape(4 * side**2, -1).half(),
        )


class _Block(nn.Module):
    """A Hiera block that pads its windows after the linear layers, saving 40% of their work.

    Padding with zeros is exact once keys and values have no bias. The keys' bias cancels in the
    softmax, and the values' bias moves to the output layer.
    """

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block, attention = block, block.attn
        weights, biases = attention.qkv.weight.chunk(3), attention.qkv.bias.chunk(3)
        self.query = linear_layer(weights[0], biases[0])
        self.key, self.value = linear_layer(weights[1]), linear_layer(weights[2])
        self.out = linear_layer(attention.proj.weight, attention.proj(biases[2]))

    def forward(self, tokens: Tensor) -> Any:
        """(rows, columns, width)"""
        block = self.block
        normed, window = block.layer_norm1(tokens), block.window_size or len(tokens)
        query, key, value = self.query(normed), self.key(normed), self.value(normed)
        key, value = _windows(key, window), _windows(value, window)
        if block.dim != block.dim_out:
            tokens = block.proj(normed)
        if block.query_stride:
            tokens, query, window = _pooled(tokens), _pooled(query), window // 2
        mixed = fused_attention(_windows(query, window), key, value, block.attn.num_attention_heads)
        tokens = tokens + self.out(_unwindowed(mixed, window, len(tokens)))
        return tokens + block.mlp(block.layer_norm2(tokens))


def linear_layer(weight: Tensor, bias: Tensor | None = None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias is not None)
    layer.weight = nn.Parameter(weight.detach().clone())
    if bias is not None:
        layer.bias = nn.Parameter(bias.detach().clone())
    return layer


def _as_linear(first: Any, second: Any = None) -> nn.Linear:
    """One 1 by 1 convolution, or two in a row, as a single linear layer."""
    weight, bias = first.weight.flatten(1), first.bias
    if second is not None:
        after = second.weight.flatten(1)
        weight, bias = after @ weight, after @ bias + second.bias
    return linear_layer(weight, bias)


def _pooled(grid: Tensor) -> Tensor:
    rows = torch.maximum(*grid.unflatten(0, (-1, 2)).unbind(1))
    return torch.maximum(*rows.unflatten(1, (-1, 2)).unbind(2))


def _windows(grid: Tensor, window: int) -> Tensor:
    if padding := -len(grid) % window:
        grid = functional.pad(grid, (0, 0, 0, padding, 0, padding))
    count = len(grid) // window
    windows = grid.reshape(count, window, count, window, -1).transpose(1, 2)
    return windows.reshape(count**2, window**2, -1)


def _unwindowed(windows: Tensor, window: int, side: int) -> Tensor:
    count = math.ceil(side / window)
    grid = windows.reshape(count, count, window, window, -1).transpose(1, 2)
    return grid.reshape(count * window, count * window, -1)[:side, :side]
