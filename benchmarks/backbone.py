"""What merging patches, and `detail=low`, cost in accuracy.

    python benchmarks/backbone.py DATA [--row NAME]... [--work DIR]

Each row gives the same classes' figures on the exact graph, as served, and at low detail.
"""

from dataclasses import replace
from functools import partial

from harness.accuracy import FOLDERS, PLAIN, Bench, Figures, class_mean, run_rows

from everseg_cascade.options import SegmentOptions
from everseg_training.starter import starter_files


def compare(name: str, bench: Bench) -> Figures:
    classes = (
        [path.read_bytes() for path in starter_files()] if name == "voc" else bench.classes(name)
    )
    served, exact = bench.cascade(classes), bench.cascade(classes)
    exact.engine = replace(bench.engine, merged=None)
    sides = [(exact, PLAIN), (served, PLAIN), (served, SegmentOptions(detail="low"))]
    results = [bench.score(name, cascade, options)[0] for cascade, options in sides]
    return {
        "miou": [result.miou for result in results],
        "without_background": [class_mean(result) for result in results],
        "map": [result.map for result in results],
    }


if __name__ == "__main__":
    names = ["voc", *(name for name, folder in FOLDERS.items() if folder.startswith("exports"))]
    run_rows(__doc__, {name: partial(compare, name) for name in names})
