"""The default tagger: a router and a sketch, from one class's image-level labels."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from everseg_cascade.classes.card import Card
from everseg_cascade.classes.sketch import Sketch
from everseg_cascade.engine import Engine
from everseg_cascade.routers.tag import TagRouter, top_count
from everseg_core.options import DEFAULT_PATCHES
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
    fold_routers,
    locate,
)
from everseg_training.training_set import FitResult, Fold, TrainingSet

MAX_POSITIVES = 300
MAX_NEGATIVES = 900

_THRESHOLD = 0.5
_SCOUTS = 96
"""Positives, and negatives, that are held whole to find which patches of the rest to keep."""
_SHORTLIST = 4
"""The patches kept from each image, as a multiple of the number that the router averages."""
_MAX_SCORED = 200
"""The most positives, and the most negatives, that are scored."""
_SKETCH_IMAGES = 32
_SKETCH_PATCHES = 256


def learn(training_set: TrainingSet, engine: Engine) -> FitResult:
    positives = training_set.take(training_set.unmasked, MAX_POSITIVES)
    negatives = training_set.take(training_set.negatives, MAX_NEGATIVES)
    photos, folds = [*positives, *negatives], Folds(positives)
    bags = _read(positives, negatives, training_set, engine)
    truth = np.arange(len(bags)) < len(positives)
    discount = discount_of(engine.reference)
    router = fit_router(bags, truth, discount)
    ordinary = ordinary_output(router, engine.reference)
    without = {}
    if folds.count > 1:
        fold_of, outputs = np.array([folds.of(p) for p in photos]), np.zeros(len(bags), np.float32)
        for fold, unseen in fold_routers(bags, truth, discount, fold_of).items():
            outputs[fold_of == fold] = bags[fold_of == fold].outputs(unseen)
            without[fold] = Fold(unseen.tensors())
        calibration = calibrate(outputs[truth], outputs[~truth], ordinary)
    else:
        calibration = calibrate_unseen(float(bags.outputs(router)[0]), ordinary)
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
        settings={"patches": training_set.patches},
    )
    sketch = _sketch(positives[:_SKETCH_IMAGES], router, training_set, engine)
    scored = [*positives[:_MAX_SCORED], *negatives[:_MAX_SCORED]]
    tensors = {**router.tensors(), **sketch.tensors()}
    return FitResult(card, tensors, scored, lambda path: without.get(folds.of(path)))


def _read(
    positives: Sequence[Path], negatives: Sequence[Path], training_set: TrainingSet, engine: Engine
) -> Bags:
    """Bags of the positives, then negatives, reduced to the patches most like the class."""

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


def _sketch(
    paths: Sequence[Path], router: TagRouter, training_set: TrainingSet, engine: Engine
) -> Sketch:
    """A sketch without masks: the router's top patches as inside, and its lower half as outside."""
    inside, outside = [], []
    for features in encode_files(engine, paths, training_set.patches, training_set.name):
        order = np.argsort(router.evidence(features))
        inside.append(features.tokens[order[-top_count(len(order)) :]])
        outside.append(features.tokens[order[: len(order) // 2]])
    rng = np.random.default_rng(training_set.seed)
    return Sketch(*(rng.permutation(np.vstack(p))[:_SKETCH_PATCHES] for p in (inside, outside)))
