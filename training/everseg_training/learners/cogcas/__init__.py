"""CogCaS (arXiv 2603.13874): a trained router and an ASPP head, with near-OOD negatives."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch

from everseg_cascade.calibration import Calibration
from everseg_cascade.classes.card import Card
from everseg_cascade.classes.sketch import Sketch
from everseg_cascade.engine import Engine
from everseg_training.features import encode_files, encode_image
from everseg_training.folds import Folds
from everseg_training.learners.cogcas.head import CHANNELS, PATCH_STEPS, PICTURE_STEPS, train_head
from everseg_training.learners.cogcas.near_ood import near_ood
from everseg_training.learners.cogcas.router import train_router
from everseg_training.learners.cogcas.samples import CogcasSample
from everseg_training.training_set import FitResult, Fold, Positive, TrainingSet

# The photos are capped, since their features are held in memory.
_MAX_POSITIVES = 200
_MAX_NEGATIVES = 120
"""The cap rises to the number of positives, if that is larger."""

_MAX_NEAR_OOD_SOURCES = 12
"""The most photos that near-OOD images are made from. Each costs up to three small passes."""
_SKETCH_PATCHES = 512


def learn(training_set: TrainingSet, engine: Engine) -> FitResult:
    """Learn the class, holding out only one fold because training is slow.

    The model without that fold is trained when it is first needed.
    """
    folds = Folds(training_set.masked)

    def is_held_out(path: Path) -> bool:
        return folds.count > 1 and folds.of(path) == folds.of(first)

    @cache
    def fold() -> Fold:
        positives = [one for one in training_set.positives if not is_held_out(one.image)]
        negatives = [path for path in training_set.negatives if not is_held_out(path)]
        rest = replace(training_set, positives=positives, negatives=negatives)
        return Fold(_learn(rest, engine, with_near_ood=True).tensors)

    first = min(training_set.masked, key=folds.of)
    some = [*list(training_set.masked)[:_MAX_POSITIVES], *training_set.negatives[:_MAX_NEGATIVES]]
    return replace(
        _learn(training_set, engine, with_near_ood=True),
        held_out=list(filter(is_held_out, some)),
        without=lambda path: fold() if is_held_out(path) else None,
    )


def learn_without_near_ood(training_set: TrainingSet, engine: Engine) -> FitResult:
    """The ablation: the router sees only the given images, and the head only the positives."""
    return _learn(training_set, engine, with_near_ood=False)


def _learn(training_set: TrainingSet, engine: Engine, *, with_near_ood: bool) -> FitResult:
    rng = np.random.default_rng(training_set.seed)
    examples = training_set.positives[:_MAX_POSITIVES]
    photos, pixels = _photos(examples, training_set, engine)
    paths = training_set.negatives[: max(_MAX_NEGATIVES, len(photos))]
    others = [
        CogcasSample.of(features)
        for features in encode_files(engine, paths, training_set.patches, training_set.name)
    ]

    positives, negatives = list(photos), list(others)
    if with_near_ood and (lacking := len(photos) - len(others)) > 0:
        geometry, patches = engine.network.geometry, training_set.patches // 4
        for source, example in enumerate(examples[: min(lacking, _MAX_NEAR_OOD_SOURCES)]):
            for picture in near_ood(example, geometry, patches, rng, control=source % 2 == 0):
                features = encode_image(engine, picture.image, patches)
                kind = negatives if picture.target is None else positives
                kind.append(CogcasSample.of(features, picture.target, source))

    head_negatives = negatives[: len(positives)] if with_near_ood else []
    tensors = {
        **train_router(positives, negatives),
        **train_head(positives + head_negatives, engine.reference, training_set.seed),
        **_sketch(photos, rng).tensors(),
    }
    card = Card(
        name=training_set.name,
        router_kind="linear",
        head_kind="aspp",
        backbone=engine.identity,
        backbone_name=engine.network.name,
        calibration=Calibration(centre=0, slope=1),
        threshold=0.5,
        images=len(photos),
        negatives=len(others),
        # Scaled up where images were left out, since `distributed` ranks classes by it.
        pixels=pixels * len(training_set.positives) // len(examples),
        settings={
            "patches": training_set.patches,
            "channels": CHANNELS,
            "steps": [PATCH_STEPS, PICTURE_STEPS],
            "near_ood": with_near_ood,
            "made_negatives": len(negatives) - len(others),
        },
    )
    return FitResult(card, tensors)


def _photos(
    examples: Sequence[Positive], training_set: TrainingSet, engine: Engine
) -> tuple[list[CogcasSample], int]:
    """The positives, and the number of the class's pixels in them."""
    encoded = encode_files(
        engine, [e.image for e in examples], training_set.patches, training_set.name
    )
    samples, pixels = [], 0
    for source, (example, features) in enumerate(zip(examples, encoded, strict=True)):
        assert example.read_target is not None
        target = example.read_target()
        samples.append(CogcasSample.of(features, target, source))
        pixels += int(np.count_nonzero(target.mask))
    return samples, pixels


def _sketch(photos: Sequence[CogcasSample], rng: np.random.Generator) -> Sketch:
    tokens = torch.cat([sample.tokens for sample in photos]).numpy()
    share = torch.cat([sample.share for sample in photos]).numpy()
    labelled = torch.cat([sample.labelled for sample in photos]).numpy() > 0
    # A class may be too thin to fill half of any patch, or so large that it touches every one.
    inside = share >= min(0.5, share.max() / 2)
    outside = share <= share[labelled].min()
    chosen = (rng.permutation(np.flatnonzero(side & labelled)) for side in (inside, outside))
    return Sketch(*(tokens[rows[:_SKETCH_PATCHES]].astype(np.float32) for rows in chosen))
