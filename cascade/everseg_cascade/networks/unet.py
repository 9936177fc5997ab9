"""The pixel heads' network: one small graph, which takes a class's weights as inputs.

So a class file holds only tensors, and no session is opened for a class.
`tools/unet_graph.py` writes the graph's file.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from everseg_cascade.ops import Array
from everseg_core.arrays import Bytes, Floats


@dataclass(frozen=True, eq=False)
class UNetWeights:
    """One class's `WEIGHTS`. A GPU keeps its copy for as long as this lives."""

    arrays: Mapping[str, Array]


UNet = Callable[[UNetWeights, Bytes, Floats], tuple[Floats, Floats]]
"""Takes weights, pixels (height, width, 3) in whole cells, and tokens (channels, rows, columns).

Returns logits, (height, width), and flows, (3, height / 2, width / 2): the logit of a pixel's depth
within its object, then the direction to the object's centre, down and to the right.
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
"""The effective receptive radius, in cells. Farther pixels hardly affect a logit."""


def _kernels() -> dict[str, tuple[int, int, int, int]]:
    """Each kernel's shape: outputs, inputs, height and width."""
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
