"""The default tagger: a router and a sketch, from one class's image-level labels."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from everseg_cascade.arrays import Bools, Floats
from everseg_cascade.classes.card import Calibration, Card, Quality
from everseg_cascade.classes.routers.tag import TagRouter, top_count
from everseg_cascade.classes.sketch import Sketch
from everseg_cascade.images.geometry import DEFAULT_PATCHES
from everseg_cascade.networks.engine import Engine
from everseg_training.features import encode_files
from everseg_training.folds import Folds
from everseg_training.learners.tagger.bags import Bags
from everseg_training.learners.tagger.calibration import (
    calibrate,
    calibrate_unseen,
    ordinary_output,
)
from everseg_training.learners.tagger.fitting import (
    discount_of,
    fit_router,
    held_out_outputs,
    locate,
)
from everseg_training.training_set import HeldOut, Learned, TrainingSet

MAX_POSITIVES = 300
MAX_NEGATIVES = 900

_THRESHOLD = 0.5
_SCOUTS = 96
"""Images of each kind that are held whole, to find which patches of all the others to keep."""
_SHORTLIST = 4
"""Times the number of patches that vote."""
_SKETCH_IMAGES = 32
_SKETCH_PATCHES = 256


def held_out_answers(training_set: TrainingSet, engine: Engine) -> Mapping[Path, HeldOut]:
    learned = learn(training_set, engine)
    answers = dict(learned.held_out)
    # The class saw none of the photos past the caps.
    rest = [p for p in (*training_set.unmasked, *training_set.negatives) if p not in answers]
    if answers and rest:
        outputs = TagRouter.stack([TagRouter.load(learned.tensors, engine.network)])
        encoded = encode_files(engine, rest, training_set.patches, training_set.name)
        for path, features in zip(rest, encoded, strict=True):
            answers[path] = _answer(float(outputs(features)[0]), learned.card.calibration)
    return answers


def learn(training_set: TrainingSet, engine: Engine) -> Learned:
    positives = training_set.take(training_set.unmasked, MAX_POSITIVES)
    negatives = training_set.take(training_set.negatives, MAX_NEGATIVES)
    photos, folds = [*positives, *negatives], Folds(positives)
    bags = _read(positives, negatives, training_set, engine)
    truth = np.arange(len(bags)) < len(positives)
    discount = discount_of(engine.reference)
    router = fit_router(bags, truth, discount)
    ordinary = ordinary_output(router, engine.reference)
    if folds.count > 1:
        outputs = held_out_outputs(bags, truth, discount, np.array([folds.of(p) for p in photos]))
        calibration = calibrate(outputs[truth], outputs[~truth], ordinary)
        quality = _quality(outputs, truth, calibration)
        fits = dict(zip(positives, _fits(outputs, truth, ordinary), strict=True))
        answers = {
            p: _answer(o, calibration) for p, o in zip(photos, outputs.tolist(), strict=True)
        }
    else:
        calibration = calibrate_unseen(float(bags.outputs(router)[0]), ordinary)
        quality, fits, answers = Quality(), {}, {}
    card = Card(
        name=training_set.name,
        router_kind="tag",
        head_kind=None,
        backbone=engine.identity,
        backbone_name=engine.network.name,
        calibration=calibration,
        threshold=_THRESHOLD,
        images=len(positives),
        negatives=len(negatives),
        settings={"method": "default", "patches": training_set.patches, "seed": training_set.seed},
        quality=quality,
    )
    sketch = _sketch(positives[:_SKETCH_IMAGES], router, training_set, engine)
    return Learned(card, {**router.tensors(), **sketch.tensors()}, fits, answers)


def _answer(output: float, calibration: Calibration) -> HeldOut:
    score = calibration.score(output)
    return HeldOut(score, score > _THRESHOLD)


def _read(
    positives: Sequence[Path], negatives: Sequence[Path], training_set: TrainingSet, engine: Engine
) -> Bags:
    """Positives, then negatives, each cut down to the patches most like the class."""

    def bags_of(paths: Sequence[Path]) -> Iterator[Bags]:
        for features in encode_files(engine, paths, training_set.patches, training_set.name):
            yield Bags.of(features, min(training_set.patches, DEFAULT_PATCHES))

    scouts = Bags.joined(bags_of([*positives[:_SCOUTS], *negatives[:_SCOUTS]]))
    truth = np.arange(len(scouts)) < len(positives[:_SCOUTS])
    direction, count = locate(scouts, truth, 2 * scouts.votes), _SHORTLIST * scouts.votes
    scouts = scouts.shortlist(direction, count)
    return Bags.joined(
        [
            scouts[truth],
            *(bag.shortlist(direction, count) for bag in bags_of(positives[_SCOUTS:])),
            scouts[~truth],
            *(bag.shortlist(direction, count) for bag in bags_of(negatives[_SCOUTS:])),
        ]
    )


def _quality(outputs: Floats, truth: Bools, calibration: Calibration) -> Quality:
    present = np.array([calibration.score(output) > _THRESHOLD for output in outputs.tolist()])
    false_alarms = None if truth.all() else float(present[~truth].mean())
    return Quality(recall=float(present[truth].mean()), false_alarms=false_alarms)


def _fits(outputs: Floats, truth: Bools, ordinary: float) -> list[float]:
    """0 for a positive that scores like an image without the class, 1 for a typical one."""
    low = ordinary if truth.all() else float(np.median(outputs[~truth]))
    span = max(float(np.median(outputs[truth])) - low, 1e-6)
    return [min(max((output - low) / span, 0), 1) for output in outputs[truth].tolist()]


def _sketch(
    paths: Sequence[Path], router: TagRouter, training_set: TrainingSet, engine: Engine
) -> Sketch:
    """With no masks, inside is where the router votes, and outside is the half it likes least."""
    inside, outside = [], []
    for features in encode_files(engine, paths, training_set.patches, training_set.name):
        order = np.argsort(router.evidence(features))
        inside.append(features.tokens[order[-top_count(len(order)) :]])
        outside.append(features.tokens[order[: len(order) // 2]])
    rng = np.random.default_rng(training_set.seed)
    return Sketch(*(rng.permutation(np.vstack(p))[:_SKETCH_PATCHES] for p in (inside, outside)))
