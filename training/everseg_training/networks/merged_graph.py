"""The graph that a CPU serves: int8 throughout, with similar patches merged.

Its features differ from the exact ones by about 0.3 in `feature_error`, yet few masks change. So it
is accepted or rejected by its masks, not by its features.
"""

from pathlib import Path

import numpy as np
import onnx_ir as ir

from everseg_cascade.networks.backbone import MERGED_GRAPH, graph_part
from everseg_cascade.networks.geometry import Geometry
from everseg_cascade.networks.hardware import Precision
from everseg_cascade.networks.onnx_runtime import OnnxCpuRuntime
from everseg_cascade.ops import unit
from everseg_core.arrays import Floats, Halves
from everseg_training.networks.folding import fold_elementwise
from everseg_training.networks.merging import Schedule, merge_patches
from everseg_training.networks.precisions import CHECK_ON, FIT_ON, sample_picture
from everseg_training.networks.quantise import quantise_linears
from everseg_training.progress import say

SCHEDULE: Schedule = {1 / 3: 0.3}
"""Chosen on training photos, where `benchmarks/backbone.py --row schedules` compares it."""

MIN_AGREEMENT = 0.9
"""The lowest `mask_agreement` at which the merged graph is kept."""

_REGIONS = 4


def write_merged_graph(folder: Path, geometry: Geometry, schedule: Schedule = SCHEDULE) -> bool:
    """Write the merged graph from the int8 one in `folder`. Returns whether it was kept."""
    source, path = folder / graph_part(Precision.INT8), folder / MERGED_GRAPH
    if not source.exists():
        return False
    pictures = [sample_picture(name, geometry) for name in (*FIT_ON, CHECK_ON)]
    model = ir.load(source)
    if not merge_patches(model, geometry.stride, schedule):
        return False
    # The first block's rounding, which the int8 graph avoids, is small beside the merging.
    quantise_linears(model, pictures[:-1])
    fold_elementwise(model)
    ir.save(model, path)

    merged, exact = (OnnxCpuRuntime(graph, Precision.INT8) for graph in (path, source))
    agreement = np.mean(
        [mask_agreement(*(r.run(p[None])[0].patches for r in (merged, exact))) for p in pictures]
    )
    if agreement >= MIN_AGREEMENT:
        return True
    say(f"This backbone will not merge patches: {1 - agreement:.0%} of them would change class")
    path.unlink()
    return False


def mask_agreement(patches: Halves, exact: Halves) -> float:
    """The share of one image's patches that get the same class from both.

    No real class exists yet, so the image's main regions stand in, as k-means finds them in the
    exact features.
    """
    centre = exact.mean((0, 1), np.float32)
    found, truth = (unit((grid - centre).reshape(-1, len(centre))) for grid in (patches, exact))
    templates: Floats = truth[np.linspace(0, len(truth) - 1, 2 * _REGIONS + 1, dtype=int)[1::2]]
    for _ in range(10):
        members = np.eye(_REGIONS, dtype=np.float32)[(truth @ templates.T).argmax(1)]
        templates = unit(members.T @ truth)
    return float(np.mean((found @ templates.T).argmax(1) == (truth @ templates.T).argmax(1)))
