"""Choosing a class's own refinement and ranker, on held-out photos."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from everseg_cascade.classes.card import PROMPT_KINDS, Refinement
from everseg_cascade.classes.rankers import OwnRanker, SharedRanker
from everseg_cascade.engine import Engine
from everseg_cascade.inference import Inference
from everseg_cascade.masks.parts import on_mask_grid
from everseg_cascade.masks.refinement import blend, logits_by_prompt
from everseg_cascade.networks.refiner import MASK_GRID, Refiner
from everseg_cascade.objects.proposals import propose, suppress_overlaps
from everseg_core.arrays import Floats
from everseg_core.media.photo import Photo
from everseg_core.options import SegmentOptions
from everseg_core.parallel import map_ahead
from everseg_training.cache import derived_from
from everseg_training.evaluation.held_out import asked_detail, served
from everseg_training.evaluation.metrics import average_precision, pooled_gain
from everseg_training.features import decoder_for
from everseg_training.folds import FOLDS
from everseg_training.networks.opening import Networks
from everseg_training.progress import track_map
from everseg_training.training_set import FitResult, Positive, TrainingSet, pooled

CANDIDATES = [
    Refinement(),
    Refinement(weight=0),
    *(
        Refinement(prompts=prompts, weight=weight, offset=offset)
        for prompts, weight, offset in product(
            [PROMPT_KINDS, *((kind,) for kind in PROMPT_KINDS)], (1, 2, 4, 9), (0, 1)
        )
    ),
]
"""The default comes first, and no refinement second."""
_REFINED_HEADS = ("ridge", "adapter")
_MAX_PHOTOS = 24
_MIN_OBJECTS = 30
_MIN_AP_GAIN = 0.08
"""A class's own photos seldom show objects that touch, so a small gain on them proves little."""
_RIDGE = 30


@dataclass(frozen=True, eq=False)
class LabelledProposals:
    """The proposals for one class in one photo, with their IoUs against the true objects."""

    inputs: Floats
    nesting: Floats
    ious: Floats
    """(proposals, true objects)"""

    @property
    def targets(self) -> Floats:
        return np.asarray(self.ious.max(1, initial=0), np.float32)

    def detections(self, scores: Floats) -> list[tuple[float, bool]]:
        """After suppression: each proposal's score, and whether it matches an object at IoU 0.5."""
        free, found = np.ones(self.ious.shape[1]), []
        for index in suppress_overlaps(scores, self.nesting):
            ious = self.ious[index] * free
            if is_hit := bool(ious.max(initial=0) >= 0.5):
                free[ious.argmax()] = 0
            found.append((float(scores[index]), is_hit))
        return found


@dataclass(frozen=True, eq=False)
class HeldOutMask:
    photo: Positive
    logits: Floats
    """Logits on `MASK_GRID`, from a head that did not see the photo."""


def for_refiner(learned: FitResult, training_set: TrainingSet, networks: Networks) -> FitResult:
    """The same class, with its own refinement and ranker where they beat the shared ones."""
    if learned.card.head_kind not in _REFINED_HEADS or not (refiner := networks.refiner_if_any()):
        return learned
    masks = held_out_masks(learned, training_set, networks.engine, _MAX_PHOTOS)
    if len(masks) < 2:
        return learned
    learned = learned.with_card(refinement=_best_refinement(refined_overlaps(masks, refiner)))
    own = None
    if sum(len(one.photo.objects()) for one in masks) >= _MIN_OBJECTS:
        own = _own_ranker(labelled_proposals(masks, refiner), networks.ranker())
    return replace(learned, tensors={**learned.tensors, **(own.tensors() if own else {})})


def held_out_masks(
    learned: FitResult, training_set: TrainingSet, engine: Engine, most: int | None = None
) -> list[HeldOutMask]:
    cascade_of = served(learned, training_set, engine)
    options = SegmentOptions.checked(detail=asked_detail(training_set), threshold=0)

    def predict(photo: Positive) -> HeldOutMask:
        fold = learned.without(photo.image)
        assert fold is not None
        cascade, inference = cascade_of(fold), Inference(Photo.from_path(photo.image))
        with derived_from(photo.image):
            [output] = cascade.run_patch_heads(cascade.route(inference, options))
        return HeldOutMask(photo, on_mask_grid(output.logits))

    held_out = {path for path in learned.held_out if learned.without(path)}
    photos = [one for one in training_set.positives if one.read_target and one.image in held_out]
    return list(map_ahead(predict, photos[:most], 2))


def refined_overlaps(masks: Sequence[HeldOutMask], refiner: Refiner) -> Floats:
    """(photos, CANDIDATES, 2): intersections and unions with the labels."""

    def measure(mask: HeldOutMask) -> Floats:
        positive, logits = mask.photo, mask.logits
        assert positive.read_target is not None
        _, decoder = decoder_for(refiner, positive.image)
        refiner_logits = logits_by_prompt(logits, PROMPT_KINDS, decoder)
        share, labelled = positive.read_target().on_grid(MASK_GRID)
        refined = np.stack([blend(logits, refiner_logits, rule).ravel() > 0 for rule in CANDIDATES])
        both = refined @ (share * labelled)
        return np.stack([both, refined @ labelled + share @ labelled - both], 1)

    return np.array(list(track_map(measure, masks, "Edges")), np.float32)


def labelled_proposals(masks: Sequence[HeldOutMask], refiner: Refiner) -> list[LabelledProposals]:
    def label(mask: HeldOutMask) -> LabelledProposals | None:
        positive = mask.photo
        assert positive.read_target is not None
        size, decoder = decoder_for(refiner, positive.image)
        if not (found := propose(mask.logits, decoder, size.width / size.height)):
            return None
        _, labelled = positive.read_target().on_grid(MASK_GRID)
        true = np.stack([pooled(one.decode(), MASK_GRID) for one in positive.objects()])
        proposed = np.greater(found.logits, 0).reshape(len(found.logits), -1).astype(np.float32)
        both = proposed @ true.T
        either = (proposed @ labelled)[:, None] + true.sum(1) - both
        return LabelledProposals(found.inputs, found.nesting, both / np.maximum(either, 1e-6))

    photos = [one for one in masks if one.photo.objects()]
    return list(filter(None, track_map(label, photos, "Objects")))


def mask_ap50(photos: Sequence[LabelledProposals], scores: Iterable[Floats]) -> float:
    found = [one for p, s in zip(photos, scores, strict=True) for one in p.detections(s)]
    hits = [is_hit for _, is_hit in found]
    precision = average_precision(hits, [score for score, _ in found]) or 0
    return precision * sum(hits) / max(sum(photo.ious.shape[1] for photo in photos), 1)


def _best_refinement(overlaps: Floats) -> Refinement | None:
    """The best rule, if it beats the default by a standard error or the default does harm."""
    both, either = overlaps.sum(0).T
    ious = both / np.maximum(either, 1e-6)
    best = int(ious.argmax())
    gain, noise = pooled_gain(overlaps[:, 0], overlaps[:, best])
    return CANDIDATES[best] if gain > noise or ious[0] < ious[1] else None


def _own_ranker(photos: Sequence[LabelledProposals], shared: SharedRanker) -> OwnRanker | None:
    if len(photos) < 2 * FOLDS:
        return None
    before = [shared.scores(photo.inputs) for photo in photos]

    def fit(without: int | None) -> OwnRanker:
        kept = [index for index in range(len(photos)) if index % FOLDS != without]
        terms = np.vstack([np.column_stack([photos[i].inputs, before[i]]) for i in kept]).astype(
            float
        )
        errors = np.concatenate([photos[i].targets - before[i] for i in kept])
        mean, spread = terms.mean(0), terms.std(0) + 1e-3
        terms = (terms - mean) / spread
        weight = np.linalg.solve(terms.T @ terms + _RIDGE * np.eye(len(mean)), terms.T @ errors)
        weight /= spread
        return OwnRanker(np.append(weight, errors.mean() - weight @ mean).astype(np.float32))

    rankers = [fit(fold) for fold in range(FOLDS)]
    after = [rankers[i % FOLDS].scores(photo.inputs, before[i]) for i, photo in enumerate(photos)]
    gains = [
        mask_ap50(photos[half::2], after[half::2]) - mask_ap50(photos[half::2], before[half::2])
        for half in (0, 1)
    ]
    return fit(None) if min(gains) >= _MIN_AP_GAIN else None
