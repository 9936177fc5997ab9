"""Small and thin things: what plain `learn` and plain requests give, and what they cost.

    python benchmarks/pixel.py DATA [--row ROW]... [--seeds 0 1 2] [--work DIR]

Prints a line of JSON for each row and seed. Seconds are the processor's, on one thread.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from statistics import mean, median
from typing import TypeVar

import numpy as np
from harness.accuracy import PLAIN, Bench, Figures
from PIL import Image
from threadpoolctl import threadpool_limits

from everseg_cascade.cascade import Cascade
from everseg_cascade.engine import Engine
from everseg_cascade.inference import Inference
from everseg_cascade.networks.hardware import Hardware
from everseg_core.arrays import Bools
from everseg_core.drawing.pictures import png
from everseg_core.media.photo import Photo
from everseg_core.options import InstanceOptions, SegmentOptions, TagOptions
from everseg_datasets import Sample
from everseg_training.creation import create_registry
from everseg_training.training_set import Recipe, TrainingSet, training_set_for

T = TypeVar("T")

CLASSES = {
    "nuclei": ("nuclei", "nucleus", 20),
    "nuclei-3": ("nuclei", "nucleus", 3),
    "cracks": ("cracks", "crack", 20),
    "cracks-3": ("cracks", "crack", 3),
    "buildings": ("aerial", "building", None),
    "roads": ("aerial", "road", None),
    "blowholes": ("defects", "blowhole", None),
    "breaks": ("defects", "break", None),
    "part-cracks": ("defects", "crack", None),
}
"""By row: the dataset, the class, and the most photos to learn from."""
_STRANGERS = 200
Labelled = tuple[Image.Image, Bools, Bools]
"""A photo, its mask, and its void."""


@dataclass(frozen=True)
class Run:
    bench: Bench
    seed: int

    def examples(self, row: str) -> tuple[TrainingSet, Recipe]:
        dataset, name, photos = CLASSES[row]
        recipe = Recipe(seed=self.seed, max_images=photos)
        return training_set_for(name, self.bench.dataset(dataset, "train"), recipe), recipe

    def learned(self, row: str) -> bytes:
        return self.bench.learn(f"{row}-{self.seed}", *self.examples(row))

    def cascade(self, *rows: str) -> Cascade:
        return self.bench.cascade([self.learned(row) for row in rows])

    def uncached(self, row: str) -> Cascade:
        """On one thread, and with every pass really run."""
        cascade, registry = self.cascade(row), self.bench.registry
        cascade.runner.engine = Engine.open(
            registry.backbone(registry.release()), Hardware(threads=1)
        )
        cascade.engine.warm_up()
        return cascade

    def samples(self, row: str) -> Sequence[Sample]:
        return self.bench.dataset(CLASSES[row][0]).samples

    def labelled(self, row: str) -> Iterator[Labelled]:
        for sample in self.samples(row):
            assert sample.read_masks is not None
            image, masks = Photo.from_path(sample.image).decode(), sample.read_masks()
            nothing = np.zeros(image.size[::-1], bool)
            void = nothing if masks.void is None else masks.void
            yield image, masks.by_class.get(CLASSES[row][1], nothing), void


def accuracy(row: str, run: Run) -> Figures:
    dataset, name, _ = CLASSES[row]
    seconds, data = _timed(partial(run.learned, row))
    card, cascade = run.bench.card(data), run.cascade(row)
    [result] = run.bench.score(dataset, cascade, PLAIN, instances=dataset == "nuclei")
    figures: Figures = {
        "head": card.head_kind,
        **{key: card.settings.get(key) for key in ("tokens", "steps")},
        "zoom": str(card.settings.get("zoom")),
        "learn_seconds": seconds,
        "reported_iou": 100 * (card.quality.iou or 0),
        **result.classes[name].model_dump(
            include={"iou", "recall", "false_alarms", "mask_ap50", "count_error"}, exclude_none=True
        ),
    }
    if dataset == "nuclei":
        figures["matched"] = 100 * mean(_matched(cascade, one) for one in run.samples(row))
    return figures


def faulty_parts(run: Run) -> Figures:
    """A part is called faulty if any of the three defects is present."""
    cascade, called = run.cascade("blowholes", "breaks", "part-cracks"), {False: [], True: []}
    for sample in run.samples("blowholes"):
        tags = cascade.tags(Photo.from_path(sample.image), TagOptions()).tags
        called[bool(sample.present)].append(bool(tags))
    return {"good_called_faulty": _share(called[False]), "faulty_found": _share(called[True])}


def strangers(run: Run) -> Figures:
    """On VOC's photos: for how many each class is routed, and in how many it is present."""
    rows = ("nuclei", "cracks", "buildings", "blowholes")
    cascades = {row: run.cascade(row) for row in rows}
    answers: dict[str, list[tuple[bool, bool]]] = {row: [] for row in rows}
    for sample in run.bench.dataset("voc").samples[:_STRANGERS]:
        features = run.bench.engine.encode(photo := Photo.from_path(sample.image), PLAIN.patches)
        for row, cascade in cascades.items():
            answer = cascade.segment(Inference(photo, features), PLAIN)
            answers[row].append((bool(answer.routed), bool(answer.segments)))
    return {row: list(map(_share, zip(*found, strict=True))) for row, found in answers.items()}


def scales(row: str, run: Run) -> Figures:
    """Sixteen validation photos: apart, as a mosaic, and each enlarged three times."""
    cascade, every = run.cascade(row), list(run.labelled(row))
    width, height = (int(median(one[0].size[axis] for one in every)) for axis in (0, 1))
    photos = [one for one in every if one[0].width >= width and one[0].height >= height][:16]
    parts = [
        (image.crop((0, 0, width, height)), mask[:height, :width], void[:height, :width])
        for image, mask, void in photos
    ]
    whole = every[:16]
    enlarged = (
        (
            image.resize((3 * image.width, 3 * image.height), Image.Resampling.BICUBIC),
            *(one.repeat(3, 0).repeat(3, 1) for one in masks),
        )
        for image, *masks in whole
    )
    parts = [parts[index % len(parts)] for index in range(16)]
    return {
        "apart": _iou(cascade, parts),
        "mosaic": _iou(cascade, [_mosaic(parts, 4)]),
        "as_they_are": _iou(cascade, whole),
        "enlarged": _iou(cascade, enlarged),
    }


def speed(run: Run) -> Figures:
    """Ratios of medians, from alternating runs."""
    figures: Figures = {}
    for row in ("cracks", "nuclei"):
        cascade, pairs = run.uncached(row), []
        for sample in run.samples(row)[:12]:
            ask = partial(cascade.segment, Photo.from_path(sample.image))
            pairs.append([_timed(partial(ask, o))[0] for o in (SegmentOptions(max_heads=0), PLAIN)])
        figures[f"{row}_adds_percent"] = 100 * median(own / bare - 1 for bare, own in pairs)
    # From the nuclei's commonest size, so that the two mosaics differ only in their area.
    parts = [one for one in run.labelled("nuclei") if one[0].size == (256, 256)]
    options, costs = InstanceOptions(scale=1, max_objects=10**6), []
    for side in (6, 19):
        photo = Photo.from_bytes(png(_mosaic(parts, side)[0]))
        seconds, answer = _timed(partial(cascade.instances, photo, options))
        costs.append(
            {
                "megapixels": (side * 256) ** 2 / 1e6,
                "objects": len(answer.instances),
                "seconds": seconds,
            }
        )
    return figures | {
        "mosaics": costs,
        "ten_times_the_area": costs[1]["seconds"] / costs[0]["seconds"],
    }


def peer(run: Run, steps: int | None) -> Figures:
    """On the nuclei. With fewer `steps` than a pixel head takes, only its time is of use."""
    from harness.unet_peer import peer_iou, train_peer

    from everseg_training.learners.pixel import steps_for
    from everseg_training.learners.pixel.split import Split
    from everseg_training.learners.pixel.views import View, Viewer
    from everseg_training.learners.shapes import measure_shapes

    examples, _ = run.examples("nuclei")
    zoom = measure_shapes(examples).zoom

    def views(of: TrainingSet) -> list[View]:
        return Viewer(of, Split(of), run.bench.engine, zoom, True, False).views()

    usual = steps_for(len(own := views(examples)))
    network, seconds = train_peer(own, steps or usual)
    figures: Figures = {"steps": usual, "training_seconds": seconds * usual / (steps or usual)}
    if steps is None:
        every = training_set_for(examples.name, run.bench.dataset("nuclei"), Recipe())
        figures["iou"] = peer_iou(network, views(every))
    return figures


def _matched(cascade: Cascade, sample: Sample) -> float:
    """TP / (TP + FP + FN), at an IoU of 0.5."""
    found = cascade.instances(Photo.from_path(sample.image), InstanceOptions()).object_map()
    areas, truth, hits = np.bincount(found.ravel()), (sample.read_instances or tuple)(), 0
    for crop in (one.mask.crop() for one in truth):
        shared = np.bincount(found[crop.window][crop.mask], minlength=len(areas))
        hits += bool((shared / np.maximum(areas + crop.area - shared, 1) > 0.5)[1:].any())
    return hits / max(len(truth) + len(areas) - 1 - hits, 1)


def _mosaic(parts: Sequence[Labelled], side: int) -> Labelled:
    def joined(which: int) -> np.ndarray:
        cells = [np.asarray(parts[index % len(parts)][which]) for index in range(side**2)]
        return np.vstack([np.hstack(cells[row * side : (row + 1) * side]) for row in range(side)])

    return Image.fromarray(joined(0)), joined(1), joined(2)


def _iou(cascade: Cascade, photos: Iterable[Labelled]) -> float:
    both = either = 0
    for image, truth, void in photos:
        found = cascade.segment(Photo.from_bytes(png(image)), PLAIN).segments
        mask = found[0].mask & ~void if found else np.zeros_like(truth)
        both, either = both + (mask & truth).sum(), either + (mask | truth).sum()
    return float(100 * both / either)


def _share(flags: Sequence[bool]) -> str:
    return f"{sum(flags)} of {len(flags)}"


def _timed(work: Callable[[], T]) -> tuple[float, T]:
    started = time.process_time()
    result = work()
    return time.process_time() - started, result


def main() -> None:
    rows: dict[str, Callable[[Run], Figures]] = {row: partial(accuracy, row) for row in CLASSES}
    rows |= {f"scales-{row}": partial(scales, row) for row in ("nuclei", "cracks", "buildings")}
    rows |= {"faulty-parts": faulty_parts, "strangers": strangers, "speed": speed}
    rows["peer"] = lambda run: peer(run, given.peer_steps)
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--row", action="append", choices=rows, help="default: all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--peer-steps", type=int, help="time only so many, and scale the time")
    parser.add_argument("--work", type=Path, help="keep learned classes here, and reuse them")
    given = parser.parse_args()
    threadpool_limits(1, "blas")  # as the command line does
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        registry = create_registry(scratch / "registry")
        bench = Bench(given.data, registry, given.work or scratch, stack, Hardware(threads=1))
        for row, seed in product(given.row or rows, given.seeds):
            text = json.dumps({"row": row, "seed": seed, **rows[row](Run(bench, seed))})
            rounded = json.loads(text, parse_float=lambda x: round(float(x), 1))
            print(json.dumps(rounded), flush=True)


if __name__ == "__main__":
    main()
