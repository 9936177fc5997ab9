"""The backbone on torch, built from the registry's weights: for any GPU that torch can see."""

import torch
from safetensors.torch import load_file
from torch import Tensor

from everseg_cascade.networks.backbone import BackboneFiles, BackboneOutput
from everseg_cascade.networks.batcher import GPU_BATCH, Batcher
from everseg_cascade.networks.hardware import Device, Precision, available_cpus
from everseg_cascade.networks.torch_runtime.network import Network, Outputs, create_model
from everseg_core.arrays import Bytes
from everseg_core.errors import ParameterError

_MAX_GRAPHS = 96


def load_network(files: BackboneFiles) -> Network:
    spec = files.network
    model = create_model(spec.architecture, spec.options)
    model.load_state_dict(load_file(files.path("weights")))
    return Network(model, spec.mean, spec.std).eval()


class TorchRuntime:
    """timm's attention is torch's fused kernel already."""

    name = "torch"

    def __init__(
        self, files: BackboneFiles, precision: Precision, device: Device, threads: int | None
    ) -> None:
        on_gpu = device is Device.CUDA
        if on_gpu and not torch.cuda.is_available():
            raise ParameterError("torch sees no GPU")
        self.precision, self.device = precision, device
        torch.set_num_threads(threads or available_cpus())
        dtype = torch.float16 if precision is Precision.FP16 else torch.float32
        network = load_network(files).to(device.value, dtype)
        self._network = _CudaGraphs(network) if on_gpu else network
        # A batch gains nothing on the CPU, and would cost bit-identical answers.
        batch = GPU_BATCH if on_gpu else 1
        self.concurrency = 2 * batch
        batcher = Batcher(self._forward, batch)
        self.run, self.warm_up = batcher.run, batcher.warm_up

    def _forward(self, pixels: Bytes) -> list[BackboneOutput]:
        with torch.inference_mode():
            outputs = self._network(torch.from_numpy(pixels))
            arrays = [output.contiguous().cpu().numpy() for output in outputs]
        return [BackboneOutput(*parts) for parts in zip(*arrays, strict=True)]


class _CudaGraphs:
    """Replays each input shape's kernels in one launch. Batches round up to a power of two.

    The graphs share their memory, so a call's outputs hold only until the next call.
    """

    def __init__(self, network: Network) -> None:
        self._network = network
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream()
        self._graphs: dict[tuple[int, ...], tuple[torch.cuda.CUDAGraph, Tensor, Outputs]] = {}

    def __call__(self, pixels: Tensor) -> list[Tensor]:
        count = len(pixels)
        shape = (1 << (count - 1).bit_length(), *pixels.shape[1:])
        if shape not in self._graphs:
            if len(self._graphs) >= _MAX_GRAPHS:
                return list(self._network(pixels.cuda()))
            self._graphs[shape] = self._capture(shape)
        graph, inputs, outputs = self._graphs[shape]
        inputs[:count].copy_(pixels)
        graph.replay()
        return [output[:count] for output in outputs]

    def _capture(self, shape: tuple[int, ...]) -> tuple[torch.cuda.CUDAGraph, Tensor, Outputs]:
        inputs = torch.zeros(shape, dtype=torch.uint8, device="cuda")
        # Libraries pick their kernels and allocate on a first pass, which a capture does not allow.
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._network(inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            outputs = self._network(inputs)
        return graph, inputs, outputs
