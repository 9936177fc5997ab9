"""How a class is best refined and ranked, chosen on photos that its head did not see."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from everseg_cascade.arrays import Floats
from everseg_cascade.classes.card import PROMPT_KINDS, Refinement
from everseg_cascade.classes.rankers import OwnRanker, SharedRanker
from everseg_cascade.masks.parts import on_mask_grid
from everseg_cascade.masks.proposals import propose, suppress_overlaps
from everseg_cascade.masks.refinement import blend, opinion
from everseg_cascade.networks.refiner import MASK_GRID, Refiner
from everseg_training.evaluation.metrics import average_precision, pooled_gain
from everseg_training.features import decoder_for
from everseg_training.folds import FOLDS
from everseg_training.progress import track_map
from everseg_training.training_set import Learned, Positive, TrainingSet, pooled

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
"""The default, no refining, and the rest."""
_MAX_PHOTOS = 24
_MIN_OBJECTS = 30
_MIN_AP_GAIN = 0.08
"""A class's own photos seldom show objects that touch, so a small gain on them proves little."""
_RIDGE = 30


@dataclass(frozen=True, eq=False)
class LabelledProposals:
    """Of one class in one photo."""

    inputs: Floats
    nesting: Floats
    ious: Floats
    """(proposals, true objects)"""

    @property
    def targets(self) -> Floats:
        return np.asarray(self.ious.max(1, initial=0), np.float32)

    def detections(self, scores: Floats) -> list[tuple[float, bool]]:
        """The scores of those that are kept, and whether each finds an object at an IoU of 0.5."""
        free, found = np.ones(self.ious.shape[1]), []
        for index in suppress_overlaps(scores, self.nesting):
            ious = self.ious[index] * free
            if is_hit := bool(ious.max(initial=0) >= 0.5):
                free[ious.argmax()] = 0
            found.append((float(scores[index]), is_hit))
        return found


def for_refiner(
    learned: Learned, training_set: TrainingSet, refiner: Refiner, ranker: SharedRanker
) -> Learned:
    """The same class, with its own refinement and ranker where they beat the shared ones."""
    overlaps = refined_overlaps(learned, training_set, refiner, _MAX_PHOTOS)
    if len(overlaps) < 2:
        return learned
    card = learned.card.model_copy(update={"refinement": _best_refinement(overlaps)})
    own = None
    if sum(len(p.objects()) for p in _held_out(learned, training_set, _MAX_PHOTOS)) >= _MIN_OBJECTS:
        own = _own_ranker(labelled_proposals(learned, training_set, refiner, _MAX_PHOTOS), ranker)
    return replace(
        learned, card=card, tensors={**learned.tensors, **(own.tensors() if own else {})}
    )


def refined_overlaps(
    learned: Learned, training_set: TrainingSet, refiner: Refiner, most: int | None = None
) -> Floats:
    """(photos, CANDIDATES, 2): intersections and unions with the labels."""

    def measure(positive: Positive) -> Floats:
        assert positive.read_target is not None
        logits, (_, decoder) = _logits(learned, positive), decoder_for(refiner, positive.image)
        opinions = {kind: opinion(logits, kind, decoder) for kind in PROMPT_KINDS}
        share, labelled = positive.read_target().on_grid(MASK_GRID)
        masks = np.stack([blend(logits, opinions, rule).ravel() > 0 for rule in CANDIDATES])
        both = masks @ (share * labelled)
        return np.stack([both, masks @ labelled + share @ labelled - both], 1)

    photos = _held_out(learned, training_set, most)
    return np.array(list(track_map(measure, photos, f"{training_set.name}: edges")), np.float32)


def labelled_proposals(
    learned: Learned, training_set: TrainingSet, refiner: Refiner, most: int | None = None
) -> list[LabelledProposals]:
    def label(positive: Positive) -> LabelledProposals | None:
        assert positive.read_target is not None
        size, decoder = decoder_for(refiner, positive.image)
        if not (found := propose(_logits(learned, positive), decoder, size.width / size.height)):
            return None
        _, labelled = positive.read_target().on_grid(MASK_GRID)
        true = np.stack([pooled(one.decode(), MASK_GRID) for one in positive.objects()])
        masks = (found.logits > 0).reshape(len(found.logits), -1).astype(np.float32)
        both = masks @ true.T
        either = (masks @ labelled)[:, None] + true.sum(1) - both
        return LabelledProposals(found.inputs, found.nesting, both / np.maximum(either, 1e-6))

    photos = [one for one in _held_out(learned, training_set, most) if one.objects()]
    return list(filter(None, track_map(label, photos, f"{training_set.name}: objects")))


def mask_ap50(photos: Sequence[LabelledProposals], scores: Iterable[Floats]) -> float:
    found = [one for p, s in zip(photos, scores, strict=True) for one in p.detections(s)]
    hits = [is_hit for _, is_hit in found]
    precision = average_precision(hits, [score for score, _ in found]) or 0
    return precision * sum(hits) / max(sum(photo.ious.shape[1] for photo in photos), 1)


def _held_out(learned: Learned, training_set: TrainingSet, most: int | None) -> list[Positive]:
    return [one for one in training_set.positives if one.read_target and one.image in learned.fits][
        :most
    ]


def _logits(learned: Learned, positive: Positive) -> Floats:
    logits = learned.held_out[positive.image].logits
    assert logits is not None
    return on_mask_grid(logits)


def _best_refinement(overlaps: Floats) -> Refinement | None:
    """Among so many one wins by chance, so it must win by more than the noise."""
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
