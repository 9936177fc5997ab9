"""An adapter: a low-rank branch beside each linear layer of the backbone's last blocks (LoRA).

The backbone stays frozen and shared. A branch adds `input @ down @ up` to its layer's output. Its
input is normalised without the block's gain and offset, and its output includes the block's layer
scale. So it fits a graph however that graph's weights were folded or quantised.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from everseg_cascade.ops import Array

BLOCKS = 6
"""The number of final blocks that are adapted. A shallower backbone uses only the last rows."""
RANK = 4
PRODUCTS = {"qkv": (1, 3), "proj": (1, 1), "fc1": (1, 4), "fc2": (4, 1)}
"""Each linear layer's inputs and outputs, in multiples of the backbone's width."""
EPSILON = 1e-6


@dataclass(frozen=True, eq=False)
class Adapter:
    """One class's arrays, shaped by `adapter_shapes`. A GPU keeps a copy while this lives."""

    arrays: Mapping[str, Array]


def adapter_shapes(width: int) -> dict[str, tuple[int, int, int]]:
    return {
        f"{product}.{side}": shape
        for product, (inputs, outputs) in PRODUCTS.items()
        for side, shape in (
            ("down", (BLOCKS, inputs * width, RANK)),
            ("up", (BLOCKS, RANK, outputs * width)),
        )
    }
