"""Fitting a router, a head and a sketch: on all the samples, and without each fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from everseg_cascade.classes.sketch import Sketch
from everseg_cascade.features import Features
from everseg_cascade.heads.ridge import RidgeHead
from everseg_cascade.networks.reference import Reference
from everseg_cascade.ops import unit
from everseg_cascade.routers.template import TemplateRouter
from everseg_cascade.tensors import Tensors
from everseg_core.arrays import Bools, Floats, Ints
from everseg_training.learners.default.augmentation import TrainingSample
from everseg_training.learners.default.regression import Moments

_ROWS = 16_384
_ROWS_A_PHOTO = 128
"""The fewest rows for each sample, if there are so many that `_ROWS` would give fewer."""
_TEXTURE_SCALE = 0.5
_HEAD_RIDGES = (2e-3, 5e-4)
"""Ridge penalties to choose from. The first is used if nothing can be held out."""

_ROUTER_RIDGE = 2e-3
_REFERENCE_WEIGHT = 4
_NEGATIVE_WEIGHT = 0.5
_HARD_PATCHES = 8
_TEMPLATE_WEIGHT = 1.0

_GUESS_WEIGHT = 2
"""The weight of a pseudo-labelled photo, in samples: about that of a photo with its crops."""
_SKETCH_PATCHES = 768
_SKETCH_BYTES = 900_000


@dataclass(frozen=True, eq=False)
class Correction:
    """Where the class was wrongly found in a photo."""

    sample: TrainingSample
    patches: Bools
    weight: float
    """The total weight of these patches, as a share of the weight of all labels."""


@dataclass(frozen=True, eq=False)
class ClassModel:
    router: TemplateRouter
    head: RidgeHead
    sketch: Sketch
    familiar: float
    """The router's output for a typical patch of the class, among those it was fitted on."""

    @cached_property
    def tensors(self) -> Tensors:
        return {
            "router.template": self.router.template,
            **self.head.tensors(),
            **self.sketch.tensors(),
        }


@dataclass(frozen=True, eq=False)
class FoldModels:
    whole: ClassModel
    without: dict[int, ClassModel]
    """A model for each held-out fold. Empty for a single photo."""
    ridge: float


@dataclass(frozen=True, eq=False)
class _Patches:
    """A weighted sample. Every array has one row a patch."""

    tokens: Floats
    share: Floats
    weight: Floats
    fold: Ints

    @classmethod
    def joined(cls, parts: Sequence["_Patches"]) -> "_Patches":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def outside_fold(self, fold: int | None) -> "_Patches":
        kept = self.fold != fold
        return _Patches(*(array[kept] for array in vars(self).values()))


def fit_models(
    samples: Sequence[TrainingSample],
    negatives: Sequence[TrainingSample],
    reference: Reference,
    seed: int,
    fold_count: int,
    guessed: Sequence[TrainingSample] = (),
    corrections: Sequence[Correction] = (),
) -> FoldModels:
    """Fit the class on all the samples, and without each fold.

    Negative photos train the router and the sketch. They would make the head under-segment, so it
    sees only their `corrections`. It does not learn from `guessed` masks either, which are its own.
    """
    rng = np.random.default_rng(seed)
    patches, moments = _sample(samples, reference, rng)
    labelled = sum(float(one.products[-2, -2]) for one in moments.values())
    wrong = _add_corrections(moments, corrections, labelled, reference)
    total = sum(moments.values(), start=Moments(np.zeros((), np.float32)))
    folds = list(range(fold_count)) if fold_count > 1 else []
    moments = {f: moments.get(f, Moments(np.zeros_like(total.products))) for f in folds}
    solutions = {r: {f: (total - moments[f]).solve(r) for f in folds} for r in _HEAD_RIDGES}
    ridge = min(_HEAD_RIDGES, key=lambda r: sum(moments[f].error(solutions[r][f]) for f in folds))
    width = len(reference.mean)
    weak: dict[int, Moments] = {}
    if guessed:
        more, weak = _sample(guessed, reference, rng)
        scale = np.float32(
            _GUESS_WEIGHT * len(guessed) / len(samples) * labelled / more.weight.sum()
        )
        weak = {fold: Moments(one.first(width).products * scale) for fold, one in weak.items()}
        patches = _Patches.joined([patches, replace(more, weight=more.weight * scale)])
        samples = [*samples, *guessed]
    centres = [_centre(sample, reference) for sample in samples]
    hard = _hard_patches(negatives, unit(np.sum(centres, 0)), reference)

    def model(fold: int | None, seen: Moments, solution: Floats) -> ClassModel:
        template = unit(
            np.sum([c for c, s in zip(centres, samples, strict=True) if s.fold != fold], 0)
        )
        against = hard.outside_fold(fold)
        own = sum((one for f, one in weak.items() if f != fold), start=seen.first(width))
        router = _router(own, template, against, reference)
        head = RidgeHead(
            solution[: 2 * width].reshape(2, width),
            solution[2 * width : -1] * np.float32(_TEXTURE_SCALE),
            solution[-1:],
        )
        rivals = _Patches.joined([against, *(one.outside_fold(fold) for one in wrong)])
        sketch = _sketch(patches.outside_fold(fold), rivals, rng)
        return ClassModel(router, head, sketch, float(router.template @ own.positive_mean()))

    without = {f: model(f, total - moments[f], solutions[ridge][f]) for f in folds}
    return FoldModels(model(None, total, total.solve(ridge)), without, ridge)


def _sample(
    samples: Sequence[TrainingSample], reference: Reference, rng: np.random.Generator
) -> tuple[_Patches, dict[int, Moments]]:
    """Patches of all the samples, and by fold the moments of the head's inputs there."""
    weights = _weights(samples)
    rate = max(_ROWS, _ROWS_A_PHOTO * len(samples)) / sum(weight.sum() for weight in weights)
    parts, moments = [], {}
    for fold in sorted({sample.fold for sample in samples}):
        rows = []
        for sample, weight in zip(samples, weights, strict=True):
            if sample.fold != fold:
                continue
            # Importance sampling: a patch that is always drawn keeps its weight, and the rest get
            # 1.
            drawn = np.flatnonzero(rng.random(len(weight)) < rate * weight)
            features = Features.of(sample.raw, reference)
            labels = sample.share[drawn], np.maximum(rate * weight[drawn], 1)
            rows.append((_head_inputs(features, drawn), *labels))
            parts.append((features.tokens[drawn], *labels, np.full(len(drawn), fold)))
        moments[fold] = Moments.of(*map(np.concatenate, zip(*rows, strict=True)))
    return _Patches(*map(np.concatenate, zip(*parts, strict=True))), moments


def _head_inputs(features: Features, patches: Ints) -> Floats:
    forms = [features.whitened, features.blur(features.whitened), _TEXTURE_SCALE * features.texture]
    return np.hstack([form[patches] for form in forms])


def _add_corrections(
    moments: dict[int, Moments],
    corrections: Sequence[Correction],
    total: float,
    reference: Reference,
) -> list[_Patches]:
    """Add corrections to `moments`. Returns their patches, weighted for the sketch."""
    parts = []
    for one in corrections:
        features, fold = Features.of(one.sample.raw, reference), one.sample.fold
        at = np.flatnonzero(one.patches)
        nothing = np.zeros(len(at), np.float32)
        weights = nothing + np.float32(one.weight * total / len(at))
        added = Moments.of(_head_inputs(features, at), nothing, weights)
        moments[fold] = moments[fold] + added if fold in moments else added
        parts.append(_Patches(features.tokens[at], nothing, weights, np.full(len(at), fold)))
    return parts


def _weights(samples: Sequence[TrainingSample]) -> list[Floats]:
    """(patches,) weights for each sample. Rare classes and small objects are weighted up."""
    areas = np.array([sample.share.sum() for sample in samples])
    boosts = (areas + 4) ** -0.4
    boosts *= areas.sum() / (boosts @ areas)
    prior = np.clip(areas.sum() / sum(len(sample.share) for sample in samples), 1e-6, 0.99)
    inside, outside = (boosts / np.sqrt(prior)).tolist(), float(1 / np.sqrt(1 - prior))
    return [
        sample.labelled * (boost * sample.share + outside * (1 - sample.share))
        for sample, boost in zip(samples, inside, strict=True)
    ]


def _centre(sample: TrainingSample, reference: Reference) -> Floats:
    """(width,): the direction of the class's whitened patches; zero where it has none."""
    on = np.flatnonzero(sample.share)
    tokens = sample.raw.patches.reshape(len(sample.share), -1)[on].astype(np.float32)
    return np.asarray(unit((sample.share * sample.labelled)[on] @ reference.whiten(tokens)))


def _hard_patches(
    negatives: Sequence[TrainingSample], template: Floats, reference: Reference
) -> _Patches:
    """Mine hard negatives: the patches of negative images that are most like the class.

    An image gives `_HARD_PATCHES` on average, and at most three times as many.
    """
    tokens, folds = [np.zeros((0, len(template)), np.float32)], []
    likeness: list[float] = []
    for sample in negatives:
        features = Features.of(sample.raw, reference)
        cosines = features.whitened @ template
        best = np.argsort(cosines)[-3 * _HARD_PATCHES :]
        tokens.append(features.tokens[best])
        likeness += cosines[best].tolist()
        folds += [sample.fold] * len(best)
    kept = np.argsort(-np.array(likeness))[: _HARD_PATCHES * len(negatives)]
    nothing = np.zeros(len(kept), np.float32)
    return _Patches(np.concatenate(tokens)[kept], nothing, nothing + 1, np.array(folds, int)[kept])


def _router(own: Moments, template: Floats, hard: _Patches, reference: Reference) -> TemplateRouter:
    """Fit the router: the class's mean patch plus a linear discriminant.

    The mean generalises, and the discriminant rejects look-alikes.
    """
    world = Moments.of_background(reference.whitened_covariance).weighing(_REFERENCE_WEIGHT)
    rivals = Moments.of(reference.whiten(hard.tokens), hard.share, hard.weight)
    # A handful of negatives must not count for as much as a full set.
    rivals = rivals.weighing(_NEGATIVE_WEIGHT * min(len(hard.tokens) / 256, 1))
    discriminant = (own.weighing(1) + world + rivals).solve(_ROUTER_RIDGE)[:-1]
    return TemplateRouter(unit(unit(discriminant) + np.float32(_TEMPLATE_WEIGHT) * template))


def _sketch(patches: _Patches, hard: _Patches, rng: np.random.Generator) -> Sketch:
    count = min(_SKETCH_PATCHES, _SKETCH_BYTES // patches.tokens.shape[1])

    def draw(pool: _Patches, odds: Floats, wanted: int) -> Floats:
        """Draw without replacement, since a repeated patch tells the arbiter nothing new."""
        keys = rng.exponential(size=len(odds)) / np.maximum(odds, 1e-30)
        return pool.tokens[np.argsort(keys)[: min(wanted, np.count_nonzero(odds))]]

    # Relative to the extremes: a thin class fills no patch, and a backdrop may leave none empty.
    share, weight = patches.share, patches.weight
    inside = draw(
        patches, weight * (share >= 0.6 * np.quantile(share[share > 0], 0.9)), count * 2 // 5
    )
    rivals = draw(hard, hard.weight, count // 6)
    empty = share <= share.min() + 0.05
    outside = draw(patches, weight * empty, count - len(inside) - len(rivals))
    return Sketch(inside, np.concatenate([outside, rivals]))
