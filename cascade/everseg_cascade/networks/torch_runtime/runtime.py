"""The backbone on torch, built from the registry's weights: for any GPU that torch can see."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from everseg_cascade.networks.adapter import Adapter, adapter_shapes
from everseg_cascade.networks.backbone import BackboneFiles, BackboneOutput
from everseg_cascade.networks.batcher import GPU_BATCH, BatchedBackbone
from everseg_cascade.networks.hardware import Device, Precision, available_cpus
from everseg_cascade.networks.torch_runtime.accelerator import (
    CapturedFunction,
    Results,
    open_accelerator,
)
from everseg_cascade.networks.torch_runtime.adapter import run_adapted
from everseg_cascade.networks.torch_runtime.network import Network, create_model
from everseg_core.arrays import Bytes
from everseg_core.errors import ParameterError
from everseg_core.media.photo import Size

_ADAPTED_BATCHES = (1, 4, GPU_BATCH)


def load_network(files: BackboneFiles) -> Network:
    spec = files.network
    model = create_model(spec.architecture, spec.options)
    model.load_state_dict(load_file(files.path("weights")))
    return Network(model, spec.mean, spec.std).eval()


class TorchRuntime:
    """The backbone on torch. timm already uses torch's fused attention kernel."""

    name = "torch"

    def __init__(
        self, files: BackboneFiles, precision: Precision, device: Device, threads: int | None
    ) -> None:
        on_gpu = device is Device.CUDA
        if on_gpu and not torch.cuda.is_available():
            raise ParameterError("torch sees no GPU")
        self.files, self.precision, self.device = files, precision, device
        # With a GPU, torch only resizes on the host, and each request has its own thread for that.
        torch.set_num_threads(1 if on_gpu else threads or available_cpus())
        dtype = torch.float16 if precision is Precision.FP16 else torch.float32
        self.accelerator, network = open_accelerator(device), load_network(files).to(dtype)
        self.network = self.accelerator.call(lambda: network.to(device.value))
        # On the CPU a batch gains nothing, and results would no longer be bit-identical.
        batch = GPU_BATCH if on_gpu else 1
        self.concurrency = 2 * batch
        self.run = BatchedBackbone(self.accelerator, self._forward, batch).run
        # The adapter is an input, so all classes share the graph of an input size.
        sizes = _ADAPTED_BATCHES if on_gpu else (1,)
        self._adapted = CapturedFunction(self.accelerator, partial(adapted_pass, network), sizes)

    def run_adapted(self, pixels: Bytes, adapter: Adapter) -> BackboneOutput:
        item, kind, most = (pixels, adapter), (pixels.shape, adapter), self._adapted.sizes[-1]
        return self.accelerator.submit(self._forward_adapted, item, most, kind).result()

    def warm_up(self, sizes: Sequence[Size]) -> None:
        self.run(np.zeros((1, sizes[0].height, sizes[0].width, 3), np.uint8))

    def _forward(self, pixels: Bytes) -> list[BackboneOutput]:
        arrays = self.accelerator.download(self.network(self.accelerator.upload(pixels)))
        return [BackboneOutput(*parts) for parts in zip(*arrays, strict=True)]

    def _forward_adapted(self, items: list[tuple[Bytes, Adapter]]) -> list[BackboneOutput]:
        held = self.accelerator.resident(items[0][1]).arrays
        arrays = (held[name] for name in adapter_shapes(self.files.network.width))
        results, _ = self._adapted([[pixels] for pixels, _ in items], *arrays)
        return [BackboneOutput(*parts) for parts in zip(*results, strict=True)]


def adapted_pass(network: Network, pixels: Tensor, *arrays: Tensor) -> Results:
    """Run the backbone with an adapter. This function is captured as a CUDA graph.

    `arrays` are in the order of `adapter_shapes`.
    """
    named = dict(zip(adapter_shapes(network.model.embed_dim), arrays, strict=True))
    return [output.half() for output in run_adapted(network, pixels, named)], []
