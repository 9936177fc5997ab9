"""What merging patches, and `detail=low`, cost in accuracy.

    python benchmarks/backbone.py DATA [--row NAME]... [--work DIR]

Each row gives the same classes' figures on the exact graph, as served, and at low detail.
`schedules` compares ways to merge, on training photos alone.
"""

import shutil
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from harness.accuracy import FOLDERS, PLAIN, Bench, Figures, class_mean, run_rows, starters

from everseg_cascade.networks.backbone import MERGED_GRAPH, graph_part
from everseg_cascade.networks.hardware import Precision
from everseg_cascade.networks.onnx_runtime import OnnxCpuRuntime
from everseg_cascade.options import SegmentOptions
from everseg_training.networks.merged_graph import SCHEDULE, write_merged_graph

SCHEDULES = [{1 / 3: 0.3}, {1 / 2: 0.4}, SCHEDULE, {1 / 6: 0.3}, {1 / 6: 0.4}]


def classes_of(name: str, bench: Bench) -> list[bytes]:
    return starters() if name == "voc" else bench.classes(name)


def compare(name: str, bench: Bench) -> Figures:
    classes = classes_of(name, bench)
    served, exact = bench.cascade(classes), bench.cascade(classes)
    exact.engine = replace(bench.engine, merged=None)
    sides = [(exact, PLAIN), (served, PLAIN), (served, SegmentOptions(detail="low"))]
    results = [bench.score(name, cascade, options)[0] for cascade, options in sides]
    return {
        "miou": [result.miou for result in results],
        "without_background": [class_mean(result) for result in results],
        "map": [result.map for result in results],
    }


def schedules(bench: Bench) -> Figures:
    """For each that the export would keep: mean IoU by dataset, and the seconds that all took."""
    backbone, int8 = bench.registry.backbone(bench.registry.release()), graph_part(Precision.INT8)
    cascades = {name: bench.cascade(classes_of(name, bench)) for name in ("voc", "polyps")}
    figures: Figures = {}
    for schedule in SCHEDULES:
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(backbone.path(int8), Path(folder, int8))
            if not write_merged_graph(Path(folder), backbone.network.geometry, schedule):
                continue
            merged = OnnxCpuRuntime(Path(folder, MERGED_GRAPH), Precision.INT8)
            start, row = time.perf_counter(), {}
            for name, cascade in cascades.items():
                cascade.engine = replace(bench.engine, merged=merged)
                row[name] = class_mean(bench.score(name, cascade, PLAIN, purpose="train")[0])
        label = ", ".join(f"{share:.0%} from {depth:.0%}" for depth, share in schedule.items())
        figures[label] = row | {"seconds": time.perf_counter() - start}
    return figures


if __name__ == "__main__":
    names = ["voc", *(name for name, folder in FOLDERS.items() if folder.startswith("exports"))]
    run_rows(__doc__, {name: partial(compare, name) for name in names} | {"schedules": schedules})
