"""The pixel heads' network: one small graph, which takes a class's weights as inputs.

So a class file holds only tensors, and no session is opened for a class.
`tools/unet_graph.py` writes the graph's file.
"""

from collections.abc import Callable, Mapping
from pathlib import Path

from everseg_cascade.graphs import FLOAT, Operand, Value
from everseg_cascade.networks.tiles import CELL
from everseg_core.arrays import Bytes, Floats

UNet = Callable[[Mapping[str, Floats], Bytes, Floats], tuple[Floats, Floats]]
"""Takes `WEIGHTS`, pixels (height, width, 3) in whole cells, and tokens (channels, rows, columns).

Gives the logits, (height, width), and at half that size (3, ...): the logit of a pixel's depth
within its object, and its way to the object's centre, down and to the right.
"""

GRAPH = Path(__file__).with_name("unet.onnx")
WIDTHS = (16, 24, 32, 48)
"""Channels at strides 2, 4, 8 and 16."""
INPUTS = 4
"""Red, green, blue, and the logarithm of grey, in which a dim photo has a bright one's edges."""
LOG_OFFSET = 2.0
DILATIONS = (1, 2)
LEVELS = range(len(WIDTHS) - 1)
REACH = 6
"""In cells. What lies farther from a pixel has next to no say in its logit."""


def _kernels() -> dict[str, tuple[int, int, int, int]]:
    """Outputs, inputs, height and width."""
    *widths, bottom = WIDTHS
    shapes = {"bottom": (bottom, widths[-1], 3, 3), "coarse": (1, bottom, 1, 1)}
    for level, width in enumerate(widths):
        shapes[f"down{level}"] = (width, (INPUTS, *widths)[level], 3, 3)
        shapes[f"skip{level}"] = shapes[f"up{level}"] = (width, width, 3, 3)
        shapes[f"narrow{level}"] = (width, WIDTHS[level + 1], 1, 1)
    shapes |= {f"context{dilation}": (bottom, bottom, 3, 3) for dilation in DILATIONS}
    return shapes | {"fine": (4, widths[0], 1, 1), "centres": (3, widths[0], 1, 1)}


KERNELS = _kernels()
WEIGHTS: dict[str, tuple[int, ...]] = {
    "mean": (INPUTS, 1, 1),
    "spread": (INPUTS, 1, 1),
    **{f"{name}.weight": shape for name, shape in KERNELS.items()},
    **{f"{name}.bias": shape[:1] for name, shape in KERNELS.items()},
}


def unet_graph(
    weights: Mapping[str, Operand], pixels: Value, tokens: Operand
) -> tuple[Value, Callable[[], Value]]:
    """A `UNet`, for a batch of one. Its centres are written only if they are asked for."""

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
