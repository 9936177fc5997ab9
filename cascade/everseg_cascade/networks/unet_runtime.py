"""The pixel heads' graph on ONNX Runtime."""

from collections.abc import Mapping

from everseg_cascade.arrays import Bytes, Floats
from everseg_cascade.networks.sessions import CpuGraph
from everseg_cascade.networks.unet import GRAPH

# Its low bits change with the number of threads, so each pass has one. Tiles run side by side.
_GRAPH = CpuGraph(GRAPH, threads=1)


def run_unet(weights: Mapping[str, Floats], pixels: Bytes, tokens: Floats) -> tuple[Floats, Floats]:
    """`pixels` are (height, width, 3), in whole cells, and `tokens` (WIDTHS[-1], rows, columns).

    Gives the logits, (height, width), and at half that size (3, ...): the logit of a pixel's depth
    within its object, and its way to the object's centre, down and to the right.
    """
    inputs = {**weights, "pixels": pixels[None], "tokens": tokens[None]}
    logits, centres = _GRAPH.run(None, inputs)
    return logits[0, 0], centres[0]
