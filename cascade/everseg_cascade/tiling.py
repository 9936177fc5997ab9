"""Pixel heads over a whole photo, a tile at a time.

Tiles are joined as tokens and as logits, before anything is thresholded, so no seam shows. Their
places depend on the grid alone, so no class's bits depend on who shares them.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

import numpy as np
from PIL import Image

from everseg_cascade.classes.loaded import LoadedClass, PixelMaps
from everseg_cascade.engine import Engine
from everseg_cascade.features import Features, FeaturesGraph
from everseg_cascade.graphs import Value
from everseg_cascade.heads.conv import tokens_graph
from everseg_cascade.heads.pixel import PixelHead, cell_masses, evidence, tile_tokens
from everseg_cascade.networks.geometry import resized_graph
from everseg_cascade.networks.hardware import Device
from everseg_cascade.networks.tiles import (
    CELL,
    Grid,
    Spread,
    Tile,
    Window,
    blocks,
    count_tiles,
    crop_window,
    grid_of,
    token_tiles,
)
from everseg_cascade.networks.unet import REACH, WEIGHTS, WIDTHS
from everseg_cascade.networks.unet_runtime import open_unet
from everseg_cascade.routers.prototype import PrototypeRouter
from everseg_cascade.scaling import ScaleProbe
from everseg_cascade.workload import Workload, admit
from everseg_core.arrays import Floats
from everseg_core.options import Options
from everseg_core.parallel import map_ahead

_BLOCK = 64
"""Cells along a side of what the U-Net takes at once."""
_MAX_THREADS = 4
_HEAD_PASSES = 1 / 6
"""The time of one head on one tile, in passes of the backbone."""
_MAX_LOGIT = 100


def run_pixel_heads(
    heads: Mapping[LoadedClass, PixelHead], features: Features, options: Options, engine: Engine
) -> dict[LoadedClass, PixelMaps]:
    """Features that have no photo give none."""
    if (photo := features.photo) is None:
        return {}
    image = cache(photo.decode)
    probe = ScaleProbe(features, photo.size, image, partial(engine.encode_image, options.patches))
    scales = {}
    by_grid: dict[Grid, dict[LoadedClass, PixelHead]] = defaultdict(dict)
    for member, head in heads.items():
        assert isinstance(member.router, PrototypeRouter)
        scales[member] = options.scale or probe.scale(head, member.router)
        by_grid[grid_of(photo.size, head.zoom / scales[member])][member] = head
    admit(_workload(by_grid))
    found = {}
    for grid, sharing in by_grid.items():
        tokens = _tokens([h for h in sharing.values() if h.has_tokens], image(), grid, engine)
        for member, head in sharing.items():
            found[member] = _maps(head, tokens.get(head), image(), grid, scales[member], engine)
    return found


def encode_tile(image: Image.Image, grid: Grid, window: Window, engine: Engine) -> Floats:
    """(rows, columns, channels), from the exact graph: merged patches would hide small things."""
    [raw] = engine.runtime.run(crop_window(image, grid, window, engine.network.stride)[None])
    return tile_tokens(Features(raw, engine.reference))


def _workload(by_grid: Mapping[Grid, Mapping[LoadedClass, PixelHead]]) -> Workload:
    names, tiles, passes = [], 0, 0.0
    for grid, sharing in by_grid.items():
        names += [member.name for member in sharing]
        tiles += (count := count_tiles(grid))
        passes += count * (
            any(h.has_tokens for h in sharing.values()) + len(sharing) * _HEAD_PASSES
        )
    return Workload(tuple(sorted(names)), tiles, passes)


def _tokens(
    heads: Sequence[PixelHead], image: Image.Image, grid: Grid, engine: Engine
) -> dict[PixelHead, Floats]:
    """Each head's few channels are kept, and the tile's own features are not."""
    joined = {head: np.empty((WIDTHS[-1], *grid), np.float32) for head in heads}

    def encode(tile: Tile) -> Floats:
        return encode_tile(image, grid, tile.seen, engine)[tile.kept.within(tile.seen).slices()]

    # A GPU takes them in batches. On a CPU each pass has all the cores that are free.
    threads = engine.runtime.concurrency if engine.runtime.device == Device.CUDA else 1
    tiles = token_tiles(Window(0, 0, *grid)) if heads else []
    for (_, kept), tokens in zip(tiles, map_ahead(encode, tiles, threads), strict=True):
        for head, channels in joined.items():
            channels[:, *kept.slices()] = head.embed(tokens)
    return joined


def joined_tokens_graph(
    heads: Sequence[PixelHead],
    image: Value,
    grid: tuple[Value, Value],
    stride: int,
    encode: Callable[[Value], FeaturesGraph],
) -> list[Value]:
    """`_tokens`: for each head, (1, channels, rows, columns)."""
    down, across = map(Spread.over, grid)
    pixels = resized_graph(image, grid[0] * stride, grid[1] * stride, "cubic")

    def embedded(tile: Value) -> Value:
        corner = [down.starts.take(tile // across.tiles), across.starts.take(tile % across.tiles)]
        start = image.graph.value(corner) * stride
        stop = start + [down.side * stride, across.side * stride]
        tokens = tokens_graph(encode(pixels.op("Slice", start, stop, [1, 2])))
        return image.graph.value([head.embed_graph(tokens) for head in heads])

    tiles = image.graph.stacked(down.tiles * across.tiles, embedded)
    tiles = tiles.reshape(down.tiles, across.tiles, len(heads), down.side, across.side, WIDTHS[-1])
    laid_out = tiles.transpose(2, 5, 0, 3, 1, 4).reshape(0, 0, down.tiles * down.side, -1)
    joined = laid_out.take(down.kept, 2).take(across.kept, 3)
    return [joined.take([index]) for index in range(len(heads))]


def _maps(
    head: PixelHead,
    tokens: Floats | None,
    image: Image.Image,
    grid: Grid,
    scale: float,
    engine: Engine,
) -> PixelMaps:
    rows, columns = grid
    half, weights = CELL // 2, {name: head.weights[name] for name in WEIGHTS}
    unet = open_unet(engine.runtime.name, Device(engine.runtime.device))
    if tokens is None:
        tokens = np.broadcast_to(np.float32(0), (WIDTHS[-1], rows, columns))
    logits, masses = np.empty((CELL * rows, CELL * columns), np.float16), np.empty(grid, np.float32)
    flows = np.empty((3, half * rows, half * columns), np.float16) if head.has_flows else None

    def run(block: Tile) -> tuple[Floats, Floats]:
        seen, inner = block.seen, block.kept.within(block.seen)
        own = np.ascontiguousarray(tokens[:, *seen.slices()])
        fine, coarse = unet(weights, crop_window(image, grid, seen), own)
        return _bounded(fine[inner.slices(CELL)]), _bounded(coarse[:, *inner.slices(half)])

    every, threads = blocks(grid, _BLOCK, REACH), min(engine.runtime.concurrency, _MAX_THREADS)
    for (_, kept), (fine, coarse) in zip(every, map_ahead(run, every, threads), strict=True):
        logits[kept.slices(CELL)], masses[kept.slices()] = fine, cell_masses(fine)
        if flows is not None:
            flows[:, *kept.slices(half)] = coarse
    return PixelMaps(logits, flows, head.area, head.presence.score(evidence(masses)), scale)


def _bounded(values: Floats) -> Floats:
    """Whatever a class file's weights are. NaN becomes the least."""
    return np.asarray(np.fmin(np.fmax(values, -_MAX_LOGIT), _MAX_LOGIT), np.float32)
