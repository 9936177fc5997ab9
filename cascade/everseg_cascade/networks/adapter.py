"""An adapter: a low-rank side branch beside each product of the backbone's last blocks (LoRA).

The backbone stays frozen and shared. A branch adds `input @ down @ up` to its product's output.
Its input is normalised without the block's own gain and offset, and its output has the block's
layer scale in it, so it fits a graph however that graph's weights were folded or quantised.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from everseg_cascade.ops import Array

BLOCKS = 6
"""So many of the last blocks are adapted. A shallower backbone takes only the last rows."""
RANK = 4
PRODUCTS = {"qkv": (1, 3), "proj": (1, 1), "fc1": (1, 4), "fc2": (4, 1)}
"""Each product's inputs and outputs, in widths of the backbone."""
EPSILON = 1e-6


@dataclass(frozen=True, eq=False)
class Adapter:
    """One class's arrays, as `adapter_shapes` has them. A GPU keeps a copy while this lives."""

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
