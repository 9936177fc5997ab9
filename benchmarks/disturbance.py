"""Does `learn`'s estimate of the pixels that a new class takes track what really happens?

    python benchmarks/disturbance.py VOC2012 UNRELATED [--images N]

Each case adds one class to the starter classes. For every old class, it prints the estimate and the
measured share of its rightly held pixels on VOC's `val` that it no longer holds, where either is 5%
or more. UNRELATED is a dataset of one class unlike any of VOC's.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np

from everseg_cascade.inference import Inference
from everseg_cascade.networks.hardware import Hardware, Precision
from everseg_core.options import SegmentOptions
from everseg_datasets import Dataset, Masks, Sample, open_dataset
from everseg_registry.learn_options import LearnOptions
from everseg_registry.loader import Loader
from everseg_registry.registry import Registry
from everseg_registry.snapshot import Snapshot
from everseg_training.creation import create_registry
from everseg_training.features import cached_engine, encode_as_served
from everseg_training.feedback.disturbance import MIN_SHARE
from everseg_training.inputs import Request
from everseg_training.pipeline.run import learn
from everseg_training.training_set import Answers

ANIMALS = {"bird", "cat", "cow", "dog", "horse", "sheep"}
HARDWARE = Hardware(precision=Precision.FP32)


def merged(dataset: Dataset, parts: Collection[str], name: str) -> Dataset:
    """The dataset with one class, the union of `parts`."""

    def read(sample: Sample) -> Masks:
        assert sample.read_masks is not None
        masks = sample.read_masks()
        found = [mask for part, mask in masks.by_class.items() if part in parts]
        return Masks({name: np.any(found, axis=0)} if found else {}, masks.void)

    samples = [
        Sample(s.image, frozenset([name] if s.present & set(parts) else []), partial(read, s))
        for s in dataset.samples
    ]
    pixels = sum(dataset.pixels[part] for part in parts)
    return replace(dataset, classes=(name,), samples=tuple(samples), pixels={name: pixels})


def run_case(registry: Registry, new: Dataset, validation: Collection[Sample]) -> None:
    [name] = new.classes
    before = registry.rollback(1).release
    if any(entry.name == name for entry in before.classes):
        before = registry.remove(name).release
    request = Request(LearnOptions(quick=True), [new], Answers(), datetime.now(UTC))
    with tempfile.TemporaryDirectory() as folder:
        [learned] = learn(request, Snapshot.newest(registry), HARDWARE, Path(folder)).classes
    estimates = {loser.name: loser.share for loser in learned.takes_from}

    engine, options = cached_engine(registry.backbone(before), HARDWARE), SegmentOptions()
    cascades = [
        Loader(registry, lambda _: engine).load(release) for release in (before, registry.release())
    ]
    held, lost = Counter[str](), Counter[str]()
    for sample in validation:
        assert sample.read_masks is not None
        photo, features = encode_as_served(engine, sample.image, options.patches)
        old, now = (
            {s.label: s.mask for s in c.segment(Inference(photo.size, features), options).segments}
            for c in cascades
        )
        for label, truth in sample.read_masks().by_class.items():
            if label in old:
                right = old[label] & truth
                held[label] += int(right.sum())
                lost[label] += int((right & ~now[label] if label in now else right).sum())
    shares = {label: lost[label] / max(count, 1) for label, count in sorted(held.items())}
    rows = [
        f"{label} {estimates.get(label, 0):.0%} / {share:.0%}"
        for label, share in shares.items()
        if label in estimates or share >= MIN_SHARE
    ]
    print(f"{name} (estimated / measured): {', '.join(rows) or 'none'}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voc", type=Path)
    parser.add_argument("unrelated", type=Path)
    parser.add_argument("--images", type=int, default=240, help="of val, evenly spaced")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        open_dataset(arguments.voc, split="train") as train,
        open_dataset(arguments.voc, split="val") as val,
        open_dataset(arguments.unrelated) as unrelated,
    ):
        registry = create_registry(folder, starter=True)
        validation = val.samples[:: max(len(val.samples) // arguments.images, 1)]
        for new in (
            merged(train, {"dog"}, "copy of dog"),
            merged(train, ANIMALS, "animal"),
            merged(train, {"sofa"}, "sofa"),
            merged(train, {"sheep"}, "sheep"),
            unrelated,
        ):
            run_case(registry, new, validation)


if __name__ == "__main__":
    main()
