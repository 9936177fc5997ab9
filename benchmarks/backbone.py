"""What merging patches, and `detail=low`, cost in accuracy.

    python benchmarks/backbone.py DATA [--row NAME]... [--work DIR]

Each row gives the same classes' figures on the exact graph, as served, and at low detail.
`schedules` compares ways to merge, on training photos alone.
"""

import shutil
from dataclasses import replace
from functools import partial
from timeit import timeit

from harness.accuracy import FOLDERS, PLAIN, Bench, Figures, run_rows, starters
from harness.load import paired_ratio

from everseg_cascade.networks.backbone import MERGED_GRAPH, graph_part
from everseg_cascade.networks.hardware import Precision
from everseg_cascade.networks.onnx_runtime import OnnxCpuRuntime
from everseg_core.options import SegmentOptions
from everseg_training.networks.merged_graph import SCHEDULE, write_merged_graph
from everseg_training.networks.precisions import CHECK_ON, sample_picture

SCHEDULES = [SCHEDULE, {1 / 4: 0.2, 1 / 2: 0.38}, {1 / 2: 0.4}, {1 / 2: 0.5}]
TRAINING_SETS = {"potholes": "more-potholes", "polyps": "more-polyps", "voc": "voc"}
"""The classes of each are scored on the training split of the other."""


def classes_of(name: str, bench: Bench) -> list[bytes]:
    """The larger sets are scored by classes from 30 of their photos."""
    return starters() if name == "voc" else bench.classes(name.removeprefix("more-"))


def compare(name: str, bench: Bench) -> Figures:
    classes = classes_of(name, bench)
    served, exact = bench.cascade(classes), bench.cascade(classes)
    exact.runner.engine = replace(bench.engine, merged=None)
    sides = [(exact, PLAIN), (served, PLAIN), (served, SegmentOptions(detail="low"))]
    results = [bench.score(name, cascade, options)[0] for cascade, options in sides]
    return {
        "miou": [result.miou for result in results],
        "without_background": [result.miou_without_background for result in results],
        "map": [result.map for result in results],
    }


def schedules(bench: Bench) -> Figures:
    """For no merging, and each schedule that the export would keep: mean IoU, and speed."""
    backbone, int8 = bench.registry.backbone(bench.registry.release()), graph_part(Precision.INT8)
    runtimes = {"none": OnnxCpuRuntime(backbone.path(int8), Precision.INT8)}
    for schedule in SCHEDULES:
        label = ", ".join(f"{share:.0%} from {depth:.0%}" for depth, share in schedule.items())
        folder = bench.work / "schedules" / label
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(backbone.path(int8), folder / int8)
        if write_merged_graph(folder, backbone.network.geometry, schedule):
            runtimes[label] = OnnxCpuRuntime(folder / MERGED_GRAPH, Precision.INT8)

    pixels = sample_picture(CHECK_ON, backbone.network.geometry)[None]
    clock: dict[str, list[float]] = {label: [] for label in runtimes}
    for _ in range(30):
        for label, runtime in runtimes.items():
            clock[label].append(timeit(partial(runtime.run, pixels), number=1))
    rows = {label: {"speed": 100 * paired_ratio(clock["none"], clock[label])} for label in clock}
    for learned, scored in TRAINING_SETS.items():
        cascade = bench.cascade(classes_of(learned, bench))
        for label, runtime in runtimes.items():
            cascade.runner.engine = replace(bench.engine, merged=runtime)
            rows[label][learned] = (
                bench.score(scored, cascade, PLAIN, purpose="train")[0]
            ).miou_without_background
    return dict(rows)


if __name__ == "__main__":
    names = ["voc", *(name for name, folder in FOLDERS.items() if folder.startswith("exports"))]
    names += ["more-potholes", "more-polyps"]
    run_rows(__doc__, {name: partial(compare, name) for name in names} | {"schedules": schedules})
