"""How good are the default learner's classes, through the cascade that serves them?

    python benchmarks/learner.py DATA [--row NAME]... [--backbone NAME] [--work DIR] [--json]

DATA holds `voc2012` and `exports`, as docs/benchmarks/segmentation-default.md describes. Classes
are learned from each dataset's training split and scored on its validation split, in percent.
"""

import argparse
import json
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import mean, median

import numpy as np
import safetensors.numpy
from threadpoolctl import threadpool_limits

from everseg_cascade.cascade import Cascade
from everseg_cascade.classes.arbiter import fit_arbiter
from everseg_cascade.classes.claims import Member
from everseg_cascade.classes.classfile import SUFFIX, ClassFile, write_class
from everseg_cascade.classes.names import DEFAULT_LAYER, file_stem
from everseg_cascade.images.photo import Photo, Size
from everseg_cascade.masks.fusion import Fusion
from everseg_cascade.networks.engine import Engine
from everseg_cascade.networks.hardware import Hardware, Precision
from everseg_cascade.options import SegmentOptions, TagOptions
from everseg_datasets import Dataset, Purpose, open_dataset
from everseg_registry.blobs import digest_of
from everseg_training.evaluation.scoring import Evaluation, score_releases
from everseg_training.features import cached_engine, encode_file, encode_image
from everseg_training.learners.default import learn
from everseg_training.learners.default.augmentation import empty_box, pixel_box
from everseg_training.networks.prepare import DEFAULT_BACKBONE, prepare_backbone
from everseg_training.progress import say, track
from everseg_training.training_set import Recipe, training_set_for

FOLDERS = {
    "voc": "voc2012",
    "potholes": "exports/potholes-yolo",
    "polyps": "exports/polyps-binary-masks",
    "streets": "exports/streets-colour-masks",
}
DEFAULTS = Recipe()
STANDARD, HIGH = SegmentOptions(), SegmentOptions(detail="high")

Figures = dict[str, object]


class Bench:
    def __init__(self, data: Path, engine: Engine, work: Path, stack: ExitStack) -> None:
        self.engine, self._data, self._work, self._stack = engine, data, work, stack
        self._datasets: dict[tuple[str, Purpose], Dataset] = {}

    def dataset(self, name: str, purpose: Purpose = "evaluate") -> Dataset:
        if (name, purpose) not in self._datasets:
            names = ["polyp"] if name == "polyps" else []
            opening = open_dataset(self._data / FOLDERS[name], purpose=purpose, names=names)
            self._datasets[name, purpose] = self._stack.enter_context(opening)
        return self._datasets[name, purpose]

    def classes(self, name: str, recipe: Recipe = DEFAULTS, negatives: bool = True) -> list[bytes]:
        """Each learned on its own, unless the work folder has it."""
        dataset, files = self.dataset(name, "train"), []
        key = f"{name}-{recipe.max_images}-{recipe.seed}-{recipe.patches}-{negatives}"
        folder = self._work / self.engine.identity[:12] / key
        folder.mkdir(parents=True, exist_ok=True)
        for label in track(dataset.classes, f"Learning {name}"):
            path = folder / (file_stem(label) + SUFFIX)
            if not path.exists():
                training_set = training_set_for(label, dataset, recipe)
                learned = learn(
                    training_set if negatives else replace(training_set, negatives=()), self.engine
                )
                path.write_bytes(write_class(learned.card, learned.tensors))
            files.append(path.read_bytes())
        return files

    def cascade(self, classes: Sequence[bytes]) -> Cascade:
        engine, members = self.engine, []
        for number, data in enumerate(classes, 1):
            file = ClassFile.from_bytes(data, engine.network, engine.identity)
            members.append(
                Member(file.card.name, number, DEFAULT_LAYER, digest_of(data), file, file.router())
            )
        arbiter = fit_arbiter([member.file for member in members], engine.reference)
        return Cascade(engine, 0, members, {DEFAULT_LAYER: arbiter})

    def evaluate(
        self, name: str, releases: Sequence[Sequence[bytes]], options: SegmentOptions = STANDARD
    ) -> list[Evaluation]:
        """What `everseg evaluate` reports for each release."""
        cascades = [self.cascade(classes) for classes in releases]
        return [
            card.summary() for card in score_releases(cascades, self.dataset(name), (), options)
        ]


def together(bench: Bench, classes: Sequence[bytes]) -> Figures:
    [result] = bench.evaluate("voc", [classes])
    ious = {name: score.iou for name, score in result.classes.items()}
    return {"miou": result.miou, "map": result.map, "classes": ious}


def orders(bench: Bench) -> Figures:
    classes, rng = bench.classes("voc"), np.random.default_rng(0)
    releases = [[classes[index] for index in rng.permutation(len(classes))] for _ in range(3)]
    return {"miou": [result.miou for result in bench.evaluate("voc", releases)]}


def routing(bench: Bench) -> Figures:
    """Heads run an image among VOC's classes, and how often "pothole" is one of them."""
    [pothole] = bench.dataset("potholes").classes
    cascade = bench.cascade(bench.classes("voc") + bench.classes("potholes"))
    samples, routed = bench.dataset("voc").samples, Counter[str]()
    for sample in track(samples, "Routing"):
        _, features = encode_file(bench.engine, sample.image, STANDARD.patches)
        routed.update(member.name for member in cascade.route(cascade.score(features), STANDARD))
    strays = routed.pop(pothole, 0)
    return {"heads": routed.total() / len(samples), "pothole_routed": 100 * strays / len(samples)}


def alone(bench: Bench, classes: Sequence[bytes], beside: Sequence[bytes] = ()) -> Figures:
    """Each VOC class in a release of its own; means over the classes."""
    names = bench.dataset("voc", "train").classes
    cascades = {n: bench.cascade([c, *beside]) for n, c in zip(names, classes, strict=True)}
    counts = {name: Counter[str]() for name in names}
    for sample in track(bench.dataset("voc").samples, "Evaluating"):
        assert sample.read_masks is not None
        masks = sample.read_masks()
        photo, features = encode_file(bench.engine, sample.image, STANDARD.patches)
        for name, count in counts.items():
            segments = cascades[name].segment(photo, STANDARD, features).segments
            found = [segment.mask for segment in segments if segment.label == name]
            if name in masks.by_class:
                count.update(positives=1, hits=len(found), union=int(masks.by_class[name].sum()))
            else:
                count.update(negatives=1, alarms=len(found))
            for mask in found:
                right = int((mask & masks.by_class.get(name, False)).sum())
                judged = int((mask if masks.void is None else mask & ~masks.void).sum())
                count.update(intersection=right, union=judged - right)
    ratios = {
        "iou": ("intersection", "union"),
        "recall": ("hits", "positives"),
        "false_alarms": ("alarms", "negatives"),
    }
    return {k: mean(100 * c[a] / c[b] for c in counts.values()) for k, (a, b) in ratios.items()}


def domain(bench: Bench, name: str, options: SegmentOptions = STANDARD) -> Figures:
    """The mean over the classes, without the background."""
    classes = bench.classes(name, Recipe(patches=options.patches))
    [result] = bench.evaluate(name, [classes], options)
    ious = {label: score.iou for label, score in result.classes.items() if score.iou is not None}
    return {"iou": mean(ious.values()), "classes": ious}


def crops(bench: Bench, name: str) -> Figures:
    """Whole photos should be tagged, and the largest crop of each that misses the class not."""
    cascade, rng = bench.cascade(bench.classes(name, negatives=False)), np.random.default_rng(0)
    hits, alarms = [], []
    for sample in (sample for sample in bench.dataset(name).samples if sample.present):
        assert sample.read_masks is not None
        photo = Photo.from_path(sample.image)
        hits.append(bool(cascade.tags(photo, TagOptions()).tags))
        [mask] = sample.read_masks().by_class.values()
        if box := empty_box(mask, rng):
            image = photo.decode()
            crop = image.crop(pixel_box(box, Size(*image.size)))
            features = encode_image(bench.engine, crop, STANDARD.patches)
            alarms.append(bool(cascade.tags(photo, TagOptions(), features).tags))
    return {"untagged": 100 - 100 * mean(alarms), "recall": 100 * mean(hits), "crops": len(alarms)}


def own_masks(bench: Bench, name: str) -> Figures:
    """Wherever the class is routed, present or not."""
    return domain(bench, name, SegmentOptions(fusion=Fusion.NONE))


def cost(bench: Bench) -> Figures:
    """Processor time from features to verdicts, and to fit the arbiter of 1,000 classes."""
    engine, classes, rng = bench.engine, bench.classes("voc"), np.random.default_rng(0)
    card = ClassFile.from_bytes(classes[0], engine.network, engine.identity).card
    tensors, width = safetensors.numpy.load(classes[0]), engine.network.width
    while len(classes) < 1000:
        # A real class with its feature axes shuffled is like no other.
        axes = rng.permutation(width)
        other = {k: t[..., axes] if t.shape[-1] == width else t for k, t in tensors.items()}
        classes.append(write_class(card.model_copy(update={"name": str(len(classes))}), other))
    figures: Figures = {}
    for count in (20, 1000):
        cascade, times = bench.cascade(classes[:count]), []
        for sample in bench.dataset("voc").samples[:60]:
            photo, features = encode_file(engine, sample.image, STANDARD.patches)
            start = time.thread_time()
            cascade.tags(photo, TagOptions(), features)
            times.append(time.thread_time() - start)
        figures[f"ms_{count}"] = 1000 * median(times)
    start = time.thread_time()
    fit_arbiter([member.file for member in cascade.members], engine.reference)
    return figures | {"arbiter_seconds": time.thread_time() - start}


ROWS: dict[str, Callable[[Bench], Figures]] = {
    "voc": lambda b: together(b, b.classes("voc")),
    "voc-positives": lambda b: together(b, b.classes("voc", negatives=False)),
    "orders": orders,
    "five": lambda b: together(b, b.classes("voc", Recipe(max_images=5))),
    "routing": routing,
    "alone": lambda b: alone(b, b.classes("voc")),
    "alone-positives": lambda b: alone(b, b.classes("voc", negatives=False)),
    "beside-pothole": lambda b: alone(b, b.classes("voc"), b.classes("potholes")),
    "potholes": lambda b: domain(b, "potholes"),
    "polyps": lambda b: domain(b, "polyps"),
    "potholes-own": lambda b: own_masks(b, "potholes"),
    "polyps-own": lambda b: own_masks(b, "polyps"),
    "streets": lambda b: domain(b, "streets"),
    "streets-high": lambda b: domain(b, "streets", HIGH),
    "pothole-crops": lambda b: crops(b, "potholes"),
    "polyp-crops": lambda b: crops(b, "polyps"),
    "cost": cost,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--row", action="append", choices=ROWS, help="default: all")
    parser.add_argument("--backbone", default=DEFAULT_BACKBONE)
    parser.add_argument("--precision", type=Precision, default=Hardware().precision)
    parser.add_argument("--work", type=Path, help="keep learned classes here, and reuse them")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    threadpool_limits(1, "blas")  # as the command line does
    engine = cached_engine(
        prepare_backbone(arguments.backbone), Hardware(precision=arguments.precision)
    )
    results = {}
    with ExitStack() as stack:
        work = arguments.work or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        bench = Bench(arguments.data, engine, work, stack)
        for row in arguments.row or ROWS:
            results[row] = figures = ROWS[row](bench)
            shown = (
                f"{k} {np.round(np.array(v), 1)}" for k, v in figures.items() if k != "classes"
            )
            (say if arguments.json else print)(f"{row}: {', '.join(shown)}")
    if arguments.json:
        print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
