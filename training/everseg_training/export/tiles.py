"""Pixel heads in a graph: their tiles, their U-Net and their evidence."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from everseg_cascade.features import Features
from everseg_cascade.heads.conv import scaled_tokens
from everseg_cascade.heads.pixel import PixelHead
from everseg_cascade.networks.tiles import CELL, OVERLAP, SLACK, TILE
from everseg_cascade.networks.unet import DILATIONS, KERNELS, LEVELS, LOG_OFFSET, WIDTHS
from everseg_training.export.graphs import DOUBLE, FLOAT, INT64, Operand, Value
from everseg_training.export.images import resized_graph


def grid_graph(image: Value, zoom: float) -> tuple[Value, Value]:
    """`grid_of`, for (1, height, width, 3). In integers, since a runtime may round floats."""
    cells, pixels = Fraction(zoom / CELL).limit_denominator(2**15).as_integer_ratio()

    def count(length: Value) -> Value:
        half_up = 2 * cells * length + pixels
        nearest, is_no_tie = half_up // (2 * pixels), half_up % (2 * pixels) > 0
        return is_no_tie.where(nearest, nearest - nearest % 2).op("Max", 2)

    return count(image.length(1)), count(image.length(2))


class Spread(NamedTuple):
    """`token_tiles` along one axis, in a graph."""

    tiles: Value
    side: Value
    starts: Value
    kept: Value
    """Each cell's index among the cells of all the tiles, laid end to end."""

    @classmethod
    def over(cls, cells: Value) -> "Spread":
        step = TILE - OVERLAP
        count = (cells > TILE + SLACK).where((cells - OVERLAP + step - 1) // step, 1)
        side = (cells + (count - 1) * (OVERLAP + 1)) // count
        gap = (cells - side).astype(DOUBLE) / (count - 1).op("Max", 1).astype(DOUBLE)
        starts = (count.arange().astype(DOUBLE) * gap).rounded()
        earlier = (count - 1).arange()
        cuts, every = (starts.take(earlier + 1) + starts.take(earlier) + side) // 2, cells.arange()
        tile = (every.reshape(-1, 1) > cuts.op("Concat", [cells], axis=0) - 1).astype(INT64).sum(1)
        return cls(count, side, starts, tile * side + every - starts.take(tile))


def joined_tokens_graph(
    heads: Sequence[PixelHead],
    image: Value,
    grid: tuple[Value, Value],
    stride: int,
    encode: Callable[[Value], Features],
) -> list[Value]:
    """For each head, its tiles' tokens joined: (1, channels, rows, columns)."""
    down, across = map(Spread.over, grid)
    pixels = resized_graph(image, grid[0] * stride, grid[1] * stride, "cubic")

    def embedded(tile: Value) -> Value:
        corner = [down.starts.take(tile // across.tiles), across.starts.take(tile % across.tiles)]
        start = image.graph.value(corner) * stride
        stop = start + [down.side * stride, across.side * stride]
        tokens = scaled_tokens(encode(pixels.op("Slice", start, stop, [1, 2])))
        return image.graph.value([head.embed(tokens) for head in heads])

    tiles = image.graph.stacked(down.tiles * across.tiles, embedded)
    tiles = tiles.reshape(down.tiles, across.tiles, len(heads), down.side, across.side, WIDTHS[-1])
    laid_out = tiles.transpose(2, 5, 0, 3, 1, 4).reshape(0, 0, down.tiles * down.side, -1)
    joined = laid_out.take(down.kept, 2).take(across.kept, 3)
    return [joined.take([index]) for index in range(len(heads))]


def unet_graph(
    weights: Mapping[str, Operand], pixels: Value, tokens: Operand
) -> tuple[Value, Callable[[], Value]]:
    """A `UNet` for a batch of one. The flows are traced only if their function is called."""

    def conv(name: str, state: Value, stride: int = 1, dilation: int = 1) -> Value:
        pads = [dilation * (KERNELS[name][-1] // 2)] * 4
        window = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": pads}
        return state.op("Conv", weights[f"{name}.weight"], weights[f"{name}.bias"], **window)

    def enlarged(state: Value, factor: float = 2) -> Value:
        return state.op("Resize", None, [1.0, 1.0, factor, factor], mode="linear")

    colour = pixels.transpose(0, 3, 1, 2).astype(FLOAT)
    grey = (colour.mean(1, keepdims=True) + LOG_OFFSET).op("Log")
    state, skips = (colour.op("Concat", grey, axis=1) - weights["mean"]) / weights["spread"], []
    for level in LEVELS:
        state = conv(f"down{level}", state, stride=2).op("Relu")
        skips.append(state := conv(f"skip{level}", state).op("Relu"))
    state = conv("bottom", state, stride=2).op("Relu") + tokens
    for step in DILATIONS:
        state += conv(f"context{step}", state, dilation=step).op("Relu")
    coarse = enlarged(conv("coarse", state), CELL)
    for level in reversed(LEVELS):
        state = enlarged(conv(f"narrow{level}", state)) + skips[level]
        state = conv(f"up{level}", state).op("Relu")
    logits = conv("fine", state).op("DepthToSpace", blocksize=2) + coarse
    return logits, lambda: conv("centres", state)


def evidence_graph(logits: Value) -> Value:
    """`evidence` in a graph, from (1, 1, height, width) logits."""
    cells = logits.op("Relu").op("AveragePool", kernel_shape=[CELL] * 2, strides=[CELL] * 2)
    masses = cells.op("Conv", np.full((1, 1, 3, 3), CELL**2, np.float32), pads=[1] * 4)
    return (masses.reshape(-1).max(0) + 1.0).op("Log")
