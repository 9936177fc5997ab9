"""Pixel heads over a whole photo, a tile at a time.

Tiles are joined as tokens and as logits, before any threshold, so no seam shows. Their positions
depend only on the grid, so a class's result does not depend on which classes share its tiles.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import cast

import numpy as np
from PIL import Image

from everseg_cascade.classes.loaded import LoadedClass
from everseg_cascade.classes.predictions import PixelMaps
from everseg_cascade.engine import Engine
from everseg_cascade.heads.pixel import PixelHead, cell_masses, evidence
from everseg_cascade.inference import Inference
from everseg_cascade.networks.hardware import Device
from everseg_cascade.networks.tiles import (
    CELL,
    CellWindow,
    Grid,
    Tile,
    blocks,
    count_tiles,
    crop_window,
    grid_of,
    token_tiles,
)
from everseg_cascade.networks.unet import REACH, WIDTHS
from everseg_cascade.networks.unet_runtime import open_unet
from everseg_cascade.patch_stage import PatchPass
from everseg_cascade.routers.prototype import PrototypeRouter
from everseg_cascade.runner import Runner
from everseg_cascade.scaling import ScaleProbe
from everseg_cascade.workload import MAX_TILES, Workload
from everseg_core.arrays import Floats
from everseg_core.media.photo import Photo
from everseg_core.options import Options
from everseg_core.parallel import map_ahead

_BLOCK = 64
"""The side of the block that the U-Net takes at once, in cells."""
_MAX_THREADS = {Device.CPU: 4, Device.CUDA: 12}
"""On a GPU the threads only resize, and hold no activations."""
_HEAD_PASSES = 1 / 6
"""The time of one head on one tile, in passes of the backbone."""
_MAX_LOGIT = 100


def run_pixel_heads(
    members: Sequence[LoadedClass],
    inference: Inference,
    whole: PatchPass,
    options: Options,
    runner: Runner,
) -> dict[LoadedClass, PixelMaps]:
    """Run each head once an inference. Empty without a photo, or for a photo of one colour."""
    if not inference.has_photo:
        return {}
    known, heads = inference.maps, runner.engine.heads
    if fresh := [member for member in members if (member.digest, options.scale) not in known]:
        with inference.timed("tiles"):
            loaded = {m: cast(PixelHead, heads.get(m.digest, m.file.head)) for m in fresh}
            scales = _scales(loaded, inference.photo, whole, options, runner.engine)
            for member, maps in _run(loaded, scales, inference, runner).items():
                known[member.digest, options.scale] = maps
    return {m: known[key] for m in members if (key := (m.digest, options.scale)) in known}


def _scales(
    heads: Mapping[LoadedClass, PixelHead],
    photo: Photo,
    whole: PatchPass,
    options: Options,
    engine: Engine,
) -> dict[LoadedClass, float]:
    encode = partial(engine.encode_image, options.patches)
    probe = ScaleProbe(whole.features, photo.size, cache(photo.decode), encode)
    return {
        member: options.scale or probe.scale(head, cast(PrototypeRouter, member.router))
        for member, head in heads.items()
    }


def _run(
    heads: Mapping[LoadedClass, PixelHead],
    scales: Mapping[LoadedClass, float],
    inference: Inference,
    runner: Runner,
) -> dict[LoadedClass, PixelMaps]:
    by_grid: dict[Grid, dict[LoadedClass, PixelHead]] = defaultdict(dict)
    for member, head in heads.items():
        by_grid[grid_of(inference.size, head.zoom / scales[member])][member] = head
    # Admit before decoding, so that a waiting request holds no pixels.
    inference.admit(workload := _workload(by_grid))
    workload.check(MAX_TILES)
    image = inference.photo.decode_filled()
    if image.getcolors(1):  # A router may mistake a dead camera's frame for an empty field.
        return {}
    found: dict[LoadedClass, PixelMaps] = {}
    for grid, sharing in by_grid.items():
        tiler = _Tiler(image, grid, runner, inference.checkpoint)
        tokens = tiler.tokens([head for head in sharing.values() if head.has_tokens])
        found |= {m: tiler.maps(head, tokens.get(head), scales[m]) for m, head in sharing.items()}
    return found


def _workload(by_grid: Mapping[Grid, Mapping[LoadedClass, PixelHead]]) -> Workload:
    names, tiles, passes = [], 0, 0.0
    for grid, sharing in by_grid.items():
        names += [member.name for member in sharing]
        tiles += (count := count_tiles(grid))
        passes += count * (
            any(h.has_tokens for h in sharing.values()) + len(sharing) * _HEAD_PASSES
        )
    return Workload(tuple(sorted(names)), tiles, passes)


@dataclass(frozen=True)
class _Tiler:
    """Runs the tiles of one photo at one zoom."""

    image: Image.Image
    grid: Grid
    runner: Runner
    checkpoint: Callable[[], None]

    def tokens(self, heads: Sequence[PixelHead]) -> dict[PixelHead, Floats]:
        """Each head's token channels, (channels, rows, columns). Tiles' features are not kept."""
        engine = self.runner.engine
        joined = {head: np.empty((WIDTHS[-1], *self.grid), np.float32) for head in heads}

        def embed(tile: Tile) -> list[Floats]:
            self.checkpoint()
            pixels = crop_window(self.image, self.grid, tile.seen, engine.network.stride)
            return self.runner.embed_tile(pixels, heads)

        # A GPU batches the tiles. On a CPU each pass already uses all the free cores.
        threads = engine.runtime.concurrency if engine.runtime.device == Device.CUDA else 1
        tiles = token_tiles(CellWindow(0, 0, *self.grid)) if heads else []
        for (seen, kept), embedded in zip(tiles, map_ahead(embed, tiles, threads), strict=True):
            for channels, own in zip(joined.values(), embedded, strict=True):
                planes = own.T.reshape(len(channels), seen.bottom - seen.top, -1)
                channels[:, *kept.slices()] = planes[:, *kept.within(seen).slices()]
        return joined

    def maps(self, head: PixelHead, tokens: Floats | None, scale: float) -> PixelMaps:
        (rows, columns), half, runtime = self.grid, CELL // 2, self.runner.engine.runtime
        unet = open_unet(runtime.name, Device(runtime.device))
        if tokens is None:
            tokens = np.broadcast_to(np.float32(0), (WIDTHS[-1], rows, columns))
        logits = np.empty((CELL * rows, CELL * columns), np.float16)
        masses = np.empty(self.grid, np.float32)
        flows = np.empty((3, half * rows, half * columns), np.float16) if head.has_flows else None

        def run(block: Tile) -> None:
            self.checkpoint()
            (seen, kept), inner = block, block.kept.within(block.seen)
            own = np.ascontiguousarray(tokens[:, *seen.slices()])
            fine, coarse = unet(head.unet_weights, crop_window(self.image, self.grid, seen), own)
            fine = _bounded(fine[inner.slices(CELL)])
            logits[kept.slices(CELL)], masses[kept.slices()] = fine, cell_masses(fine)
            if flows is not None:
                flows[:, *kept.slices(half)] = _bounded(coarse[:, *inner.slices(half)])

        list(
            map_ahead(
                run,
                blocks(self.grid, _BLOCK, REACH),
                min(runtime.concurrency, _MAX_THREADS[Device(runtime.device)]),
            )
        )
        return PixelMaps(logits, flows, head.area, head.presence.score(evidence(masses)), scale)


def _bounded(values: Floats) -> Floats:
    """Clip to ±`_MAX_LOGIT`, since a class file's weights may overflow. NaN becomes the minimum."""
    return np.asarray(np.fmin(np.fmax(values, -_MAX_LOGIT), _MAX_LOGIT), np.float32)
