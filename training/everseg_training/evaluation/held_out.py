"""Scoring a class on held-out photos, through the serving code and at full resolution."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from everseg_cascade.cascade import Cascade
from everseg_cascade.classes.classfile import ClassFile
from everseg_cascade.classes.confidence import ConfidenceWeights
from everseg_cascade.classes.loaded import LoadedClass
from everseg_cascade.engine import Engine
from everseg_cascade.heads.cache import HeadCache
from everseg_core.answers import MaskRegion
from everseg_core.media.photo import Photo
from everseg_core.options import Detail, InstanceOptions, SegmentOptions, TagOptions
from everseg_datasets import Instance
from everseg_training.cache import derived_from
from everseg_training.cascades import arbiter_of
from everseg_training.evaluation.counting import Counts, is_labelled
from everseg_training.evaluation.mask_ap import MaskAp
from everseg_training.evaluation.scores import Key, Score, Scores
from everseg_training.folds import content_key
from everseg_training.progress import track_map
from everseg_training.starter import shipped_confidence
from everseg_training.training_set import FitResult, Fold, Positive, Refining, Target, TrainingSet

_MAX_COUNTED = 10
"""The most photos whose objects are counted. The refiner can take seconds for each."""


def score(
    learned: FitResult,
    examples: TrainingSet,
    engine: Engine,
    photos: Iterable[Path] | None = None,
    confidence: ConfidenceWeights | None = None,
) -> Scores:
    """Score `photos`, by default the learner's held-out ones, against the labels in `examples`."""
    cascade_of = served(learned, examples, engine, confidence=confidence)
    masked, negatives, detail = examples.masked, set(examples.negatives), asked_detail(examples)

    def scored(pair: tuple[Path, Fold]) -> tuple[Key, Score]:
        path, fold = pair
        target = masked[path]() if path in masked else None
        truth = bool(target.mask.any()) if target else path not in negatives
        if (key := _key(path, target, truth)) not in learned.scores:
            target = target and _unseen(target, fold)
            with derived_from(path):
                found = _score(cascade_of(fold), Photo.from_path(path), target, truth, detail)
            learned.scores[key] = found
        return key, learned.scores[key]

    chosen = learned.held_out if photos is None else photos
    pairs = [(path, fold) for path in chosen if (fold := learned.without(path))]
    title, threads = f"{examples.name}: held out", engine.runtime.concurrency
    return Scores(dict(track_map(scored, pairs, title, threads)))


class ObjectScores(NamedTuple):
    """The object metrics of `Quality`. Each is None if nothing could be measured."""

    count_error: float | None = None
    object_precision: float | None = None
    object_recall: float | None = None
    counted: int | None = None

    @property
    def f1(self) -> float | None:
        precision, recall = self.object_precision or 0, self.object_recall
        return recall and 2 * precision * recall / (precision + recall)


def score_objects(
    learned: FitResult,
    examples: TrainingSet,
    engine: Engine,
    confidence: ConfidenceWeights | None = None,
) -> ObjectScores:
    """Score default instance requests on a few held-out photos that have instance labels."""
    name, held_out = learned.card.name, set(learned.held_out)
    unseen = (one for one in examples.positives if one.image in held_out and one.objects())
    pairs = ((one, fold) for one in unseen if (fold := learned.without(one.image)))
    if not (chosen := list(islice(pairs, _MAX_COUNTED))):
        return ObjectScores()
    needs_refiner = learned.card.router_kind != "kind"
    refining = examples.refining() if needs_refiner else (None, None)
    if needs_refiner and refining[0] is None:
        return ObjectScores()
    cascade_of = served(learned, examples, engine, confidence=confidence, refining=refining)
    options = InstanceOptions.checked(detail=asked_detail(examples))

    def find(pair: tuple[Positive, Fold]) -> list[tuple[str, MaskRegion]]:
        with derived_from(path := pair[0].image):
            answer = cascade_of(pair[1]).instances(Photo.from_path(path), options)
        return [(name, one) for one in answer.instances]

    matches, counts = MaskAp([name]), Counts([name])
    answers = track_map(find, chosen, f"{name}: counting")
    for (one, fold), found in zip(chosen, answers, strict=True):
        void = _unseen(examples.masked[one.image](), fold).void
        true = [Instance(name, mask) for mask in one.objects() if is_labelled(mask, void)]
        matches.add(true, found, void)
        counts.add(one.image.name, true, found, void)
    return ObjectScores(counts.error(name), *matches.precision_recall(name), len(chosen))


def on_the_same_photos(one: FitResult, other: FitResult) -> tuple[FitResult, FitResult]:
    """Restrict both results to the pixels that both held out, so that their scores compare."""
    folds = {}
    for photo in one.held_out:
        if (own := one.without(photo)) and (fold := other.without(photo)):
            folds[photo] = fold if own.unseen is None else replace(fold, unseen=own.unseen)
    is_whole = all(fold.unseen is None for fold in folds.values())
    scores = other.scores if is_whole else {}
    return (
        replace(one, held_out=[*folds]),
        replace(other, held_out=[*folds], without=folds.get, scores=scores),
    )


def served(
    learned: FitResult,
    examples: TrainingSet,
    engine: Engine,
    rivals: Sequence[LoadedClass] = (),
    confidence: ConfidenceWeights | None = None,
    refining: Refining = (None, None),
) -> Callable[[Fold], Cascade]:
    """A function from a fold to a cascade that serves it as a release would on this machine."""
    settings = {"detail": examples.detail} | learned.card.settings
    card = learned.card.model_copy(update={"settings": settings})

    @cache
    def cascade_of(fold: Fold) -> Cascade:
        file = ClassFile(card, engine.network, lambda _: fold.tensors)
        router, threshold = file.router(), card.min_confidence
        members = [
            *rivals,
            LoadedClass(card.name, 0, card.layer, "held out", file, router, threshold),
        ]
        arbiters = {card.layer: arbiter_of(members, engine)} if card.head_kind else {}
        own = replace(engine, heads=HeadCache())  # The folds share one digest.
        return Cascade(
            own, 0, members, arbiters, confidence or shipped_confidence(), None, *refining
        )

    return cascade_of


def serving_graph(patches: int, engine: Engine) -> str:
    """The graph that scores a class. Scores from different graphs are not comparable."""
    return "exact" if engine.serving(patches) is engine.runtime else "merged"


def asked_detail(examples: TrainingSet) -> Detail | None:
    """The `detail` to request: only "low" must be asked for, since "high" is automatic."""
    return "low" if examples.detail == "low" else None


def _unseen(target: Target, fold: Fold) -> Target:
    """The target, with the pixels that the fold trained on marked as void."""
    unseen = fold.unseen
    return target if unseen is None else Target(target.mask & unseen, target.void | ~unseen)


def _score(
    cascade: Cascade, photo: Photo, target: Target | None, truth: bool, detail: Detail | None
) -> Score:
    [member] = cascade.members
    if not member.has_head or (target is None and truth):
        [tag] = cascade.tags(photo, TagOptions.checked(classes=member.name, detail=detail)).tags
        return Score(truth, tag.present, tag.confidence)
    found = cascade.segment(photo, SegmentOptions.checked(detail=detail)).segments
    confidence = found[0].confidence if found else 0
    if target is None:
        return Score(False, bool(found), confidence, union=found[0].area if found else 0)
    regardless = SegmentOptions.checked(detail=detail, threshold=0, fusion="none")
    own = found or (cascade.segment(photo, regardless).segments if truth else [])
    mask = own[0].mask & (target.mask | ~target.void) if own else np.zeros_like(target.mask)
    both, either = (int(np.count_nonzero(m)) for m in (mask & target.mask, mask | target.mask))
    overlap = (both, either) if found else (0, int(np.count_nonzero(target.mask)))
    return Score(truth, bool(found), confidence, *overlap, both / max(either, 1))


def _key(path: Path, target: Target | None, truth: bool) -> Key:
    labels = hashlib.sha256(bytes([truth]))
    for mask in (target.mask, target.void & ~target.mask) if target else ():
        labels.update(np.packbits(mask).tobytes())
    return Key(content_key(path), int.from_bytes(labels.digest()[:8]))
