"""Taking photos through the backbone and the patch stage in batches, on the device."""

import logging
import math
from collections.abc import Sequence
from functools import partial
from weakref import WeakKeyDictionary

from torch import Tensor

from everseg_cascade.device.check import difference_from_host
from everseg_cascade.device.padding import PaddedBackbone, batch_layout, can_pad, common_sizes
from everseg_cascade.device.passes import DevicePass, DeviceStage
from everseg_cascade.device.tables import slot_tables
from everseg_cascade.engine import Engine
from everseg_cascade.features import PatchLayout
from everseg_cascade.heads.conv import scaled_tokens
from everseg_cascade.heads.pixel import PixelHead
from everseg_cascade.inference import Inference
from everseg_cascade.networks.batcher import GPU_BATCH, stack_padded
from everseg_cascade.networks.torch_runtime.accelerator import (
    CapturedFunction,
    Results,
    tensor_cores,
)
from everseg_cascade.networks.torch_runtime.resizing import decode
from everseg_cascade.networks.torch_runtime.runtime import TorchRuntime
from everseg_cascade.ops import Array, map_arrays
from everseg_cascade.patch_stage import PatchPass, PatchStage, Slots
from everseg_cascade.runner import Runner
from everseg_core.arrays import Bytes, Floats
from everseg_core.media.photo import Photo, Size
from everseg_core.options import DEFAULT_PATCHES

logger = logging.getLogger(__name__)

SLOTS = 16
BATCHES = (1, 2, 4, 8, 12, 16, 24, 32)

_padded: WeakKeyDictionary[TorchRuntime, PaddedBackbone] = WeakKeyDictionary()
"""Releases on one backbone share its tables."""


def open_device_runner(engine: Engine, stage: PatchStage) -> Runner:
    """A `DeviceRunner`, or the host's `Runner` if the two disagree on the probe image."""
    try:
        fault = (runner := DeviceRunner(engine, stage)).check()
    except RuntimeError as error:  # torch's errors, such as running out of memory
        fault = str(error)
    if fault is None:
        return runner
    logger.warning("only the backbone runs on the GPU, and the heads run on the host: %s", fault)
    return Runner(engine, stage)


class DeviceRunner(Runner):
    """Photos of common aspects share a captured graph. Any other size runs uncaptured."""

    def __init__(self, engine: Engine, stage: PatchStage) -> None:
        super().__init__(engine, stage)
        assert isinstance(engine.runtime, TorchRuntime)
        self._runtime = runtime = engine.runtime
        self._accelerator = accelerator = runtime.accelerator
        self._probe = runtime.files.probe()
        tables, tabled = slot_tables(stage, engine.network)
        on_host = stage.reference.whiten, tables
        whiten, tables = accelerator.call(partial(map_arrays, accelerator.upload, on_host))
        rows = {member: row for row, member in enumerate(stage.members) if member in tabled}
        self._stage = DeviceStage(stage, accelerator, runtime.precision, whiten, tables, rows)
        self._backbone = accelerator.call(self._padded_backbone)
        # Bind no method here: the reference cycle would delay freeing an old release's memory.
        self._captured = CapturedFunction(
            accelerator, partial(run_padded, self._stage, self._backbone), BATCHES
        )

    def check(self) -> str | None:
        """Describe how the probe's features or slots differ from the host's, or return None."""
        self._submit(self._probe.pixels)
        ours = self._submit(self._probe.pixels)  # The second batch of a shape is captured.
        if self._captured.fault is not None:
            return f"its graph could not be captured ({self._captured.fault})"
        if fault := self._probe.fault_in(ours.features().raw.patches):
            return f"the padded backbone {fault}"
        return difference_from_host(ours)

    def warm_up(self) -> None:
        if self._backbone and (packed := self._backbone.pack(self._probe.pixels)) is not None:
            for size in (*reversed(BATCHES), *reversed(BATCHES)):
                self._accelerator.call(partial(self._captured, [[packed]] * size))

    def embed_tile(self, pixels: Bytes, heads: Sequence[PixelHead]) -> list[Floats]:
        kind, item = (pixels.shape, *heads), (pixels, heads)
        return self._accelerator.submit(self._embed_tiles, item, GPU_BATCH, kind).result()

    def _decode(self, photo: Photo, patches: int) -> Bytes:
        return decode(photo, self.engine.network.geometry.input_size(photo.size, patches))

    def _compute(self, inference: Inference, patches: int) -> PatchPass:
        pixels = self.pixels(inference, patches)
        with inference.timed("backbone"):
            return self._submit(pixels)

    def _submit(self, pixels: Bytes) -> DevicePass:
        submit, stride = self._accelerator.submit, self.engine.network.stride
        if self._backbone and (packed := self._backbone.pack(pixels)) is not None:
            grid = pixels.shape[0] // stride, pixels.shape[1] // stride
            return submit(self._run_padded, (packed, grid), BATCHES[-1]).result()
        patches = math.prod(pixels.shape[:2]) // stride**2
        # The affinity matrix grows with the square of the patches.
        most = min(max(GPU_BATCH * DEFAULT_PATCHES**2 // patches**2, 1), GPU_BATCH)
        return submit(self._run_unpadded, pixels, most, pixels.shape).result()

    def _run_padded(self, items: list[tuple[Bytes, tuple[int, int]]]) -> list[DevicePass]:
        results, tokens = self._captured([[packed] for packed, _ in items])
        return self._passes([grid for _, grid in items], results, tokens)

    def _run_unpadded(self, images: list[Bytes]) -> list[DevicePass]:
        tokens, layout = self._run_backbone(images)
        window, valid = (
            one.expand(len(tokens[0]), -1, -1) for one in (layout.window, layout.valid)
        )
        slots, _ = run_slots(
            self._stage, tokens, batch_layout(window, valid, layout.distance_costs)
        )
        return self._passes([layout.grid] * len(images), self._accelerator.download(slots), tokens)

    def _embed_tiles(self, items: list[tuple[Bytes, Sequence[PixelHead]]]) -> list[list[Floats]]:
        accelerator, heads = self._accelerator, items[0][1]
        features = self._stage.features(*self._run_backbone([pixels for pixels, _ in items]))
        with tensor_cores(self._stage.precision):
            tokens = scaled_tokens(features)
            embedded = accelerator.download([accelerator.resident(h).embed(tokens) for h in heads])
        return [[channels[index] for channels in embedded] for index in range(len(items))]

    def _run_backbone(self, images: list[Bytes]) -> tuple[list[Tensor], PatchLayout]:
        """Run images of one size. Returns the three outputs, and one image's layout."""
        patches, middle, summary = self._runtime.network(
            self._accelerator.upload(stack_padded(images))
        )
        layout = self._accelerator.resident(PatchLayout.of(*patches.shape[1:3]))
        return [patches.flatten(1, 2), middle.flatten(1, 2), summary], layout

    def _passes(
        self, grids: Sequence[tuple[int, int]], results: Sequence[Array], tokens: Sequence[Tensor]
    ) -> list[DevicePass]:
        return [
            DevicePass(self._stage, grid, Slots(*(one[index] for one in results)), tokens, index)
            for index, grid in enumerate(grids)
        ]

    def _padded_backbone(self) -> PaddedBackbone | None:
        runtime, spec = self._runtime, self.engine.network
        if runtime not in _padded and can_pad(runtime.network):
            sizes = common_sizes(spec.geometry) | {Size(*self._probe.pixels.shape[1::-1])}
            _padded[runtime] = PaddedBackbone(runtime.network, spec.stride, sizes)
        return _padded.get(runtime)


def run_padded(stage: DeviceStage, backbone: PaddedBackbone | None, packed: Tensor) -> Results:
    """Run a padded batch. This function is captured as a CUDA graph.

    It takes packed bytes, and returns slots, and tokens that stay on the device.
    """
    assert backbone is not None
    return run_slots(stage, *backbone(packed))


def run_slots(stage: DeviceStage, tokens: Sequence[Tensor], layout: PatchLayout) -> Results:
    with tensor_cores(stage.precision):
        return stage.tables.run(stage.features(tokens, layout), SLOTS), tokens
