"""Running the pixel heads' network where the backbone runs."""

from functools import cache, partial

from everseg_cascade.networks.hardware import Device, RuntimeKind
from everseg_cascade.networks.sessions import open_graph
from everseg_cascade.networks.unet import GRAPH, UNet, UNetWeights
from everseg_core.arrays import Bytes, Floats


@cache
def open_unet(runtime: str, device: Device) -> UNet:
    if runtime == RuntimeKind.TORCH:
        from everseg_cascade.networks.torch_runtime.unet import run_unet

        return partial(run_unet, device)
    # Rounding depends on the number of threads, so each pass gets one. Tiles run in parallel.
    graph = open_graph(GRAPH, device, threads=1)

    def run(weights: UNetWeights, pixels: Bytes, tokens: Floats) -> tuple[Floats, Floats]:
        inputs = {**weights.arrays, "pixels": pixels[None], "tokens": tokens[None]}
        logits, flows = graph.run(None, inputs)
        return logits[0, 0], flows[0]

    return run
