"""Exported models: how they agree with the server, and their speed beside YOLO's.

    python benchmarks/export.py DATA [--row NAME]... [--work DIR]

Figures are in percent. The row `speed` needs the `bench` extra.
"""

import json
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import median
from timeit import timeit

import numpy as np
from harness.accuracy import Bench, Figures, run_rows, starters
from harness.load import paired_ratio
from onnxruntime import InferenceSession

import everseg
from everseg_core.media.photo import Photo
from everseg_registry.registry import Addition, Registry
from everseg_training.evaluation.metrics import PixelCounts
from everseg_training.training_set import Recipe

_PHOTOS = 100


def model_of(classes: Sequence[bytes], bench: Bench, precision: str = "auto") -> everseg.Model:
    folder = Path(tempfile.mkdtemp(dir=Path(bench.registry.store.location).parent), "registry")
    shutil.copytree(bench.registry.store.location, folder)
    Registry.open(folder).register([Addition(data) for data in classes])
    return everseg.open(folder, device="cpu", precision=precision)


def cracks(bench: Bench, head: str = "auto") -> list[bytes]:
    return bench.classes("cracks", Recipe.model_validate({"max_images": 20, "head": head}))


def agreement(name: str, precision: str, bench: Bench, head: str = "auto") -> Figures:
    """The IoU of the file's labelled pixels with the server's, and the mIoU of each."""
    model = model_of(starters() if name == "voc" else cracks(bench, head), bench, precision)
    data, samples = model.export(format="onnx"), bench.dataset(name).samples
    session = InferenceSession(data, providers=["CPUExecutionProvider"])
    about = session.get_modelmeta().custom_metadata_map
    ids = dict(zip(json.loads(about["names"]), json.loads(about["ids"]), strict=True))
    counts, same, either = [PixelCounts([*ids]) for _ in range(2)], 0, 0
    for sample in samples[:: max(len(samples) // _PHOTOS, 1)][:_PHOTOS]:
        assert sample.read_masks is not None
        image = np.asarray(Photo.from_path(sample.image).decode())
        own, served = (
            session.run(None, {"image": image})[0][0],
            model.segment(sample.image).label_map(),
        )
        same += np.count_nonzero((own == served) & (served > 0))
        either += np.count_nonzero(own + served)
        for count, labels in zip(counts, (own, served), strict=True):
            masks = {n: labels == i for n, i in ids.items() if i in labels}
            count.add(sample.read_masks(), masks, labels.shape)
    mious = [100 * np.mean([i for i in one.ious()[1:] if i is not None]) for one in counts]
    return {"overlap": 100 * same / either, "miou_file_and_server": mious, "mb": len(data) / 1e6}


def speed(bench: Bench) -> Figures:
    """Both graphs alone, in turn, on ONNX Runtime's defaults. Only ours resizes and draws masks."""
    from harness.peer_models import Yolo

    data = model_of(cracks(bench, "pixel-only"), bench).export(format="onnx", without_router=True)
    photos = [Photo.from_path(one.image).decode() for one in bench.dataset("cracks").samples]
    with tempfile.TemporaryDirectory() as folder:
        graphs = {"ours": data, "yolo": Yolo(Path(folder), photos[0].size[::-1]).graph.read_bytes()}
    sessions = {
        n: InferenceSession(g, providers=["CPUExecutionProvider"]) for n, g in graphs.items()
    }
    clock = defaultdict(list)
    for image in map(np.asarray, photos):
        inputs = {"ours": image, "yolo": np.float32(image.transpose(2, 0, 1)[None] / 255)}
        for name, session in sessions.items():
            run = partial(session.run, None, {session.get_inputs()[0].name: inputs[name]})
            clock[name].append(timeit(run, number=5) / 5)
            time.sleep(0.2)  # Its threads spin on for a moment.
    return {
        "kb": len(data) / 1e3,
        "time_over_yolos": 100 * paired_ratio(clock["ours"], clock["yolo"]),
        "ms": {name: 1000 * median(times) for name, times in clock.items()},
    }


ROWS = {
    "voc": partial(agreement, "voc", "auto"),
    "voc-fp32": partial(agreement, "voc", "fp32"),
    "cracks": partial(agreement, "cracks", "auto"),
    "cracks-with-tokens": partial(agreement, "cracks", "auto", head="pixel"),
    "speed": speed,
}

if __name__ == "__main__":
    run_rows(__doc__, ROWS)
