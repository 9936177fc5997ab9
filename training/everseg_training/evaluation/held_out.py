"""Scoring a class on photos that it did not see, by the serving code and at their own pixels."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from everseg_cascade.cascade import Cascade
from everseg_cascade.classes.classfile import ClassFile
from everseg_cascade.classes.confidence import ConfidenceWeights
from everseg_cascade.classes.loaded import LoadedClass
from everseg_cascade.engine import Engine
from everseg_cascade.heads.cache import HeadCache
from everseg_core.media.photo import Photo
from everseg_core.options import Detail, SegmentOptions, TagOptions
from everseg_training.cache import derived_from
from everseg_training.cascades import arbiter_of
from everseg_training.evaluation.scores import Key, Score, Scores
from everseg_training.folds import content_key
from everseg_training.progress import track_map
from everseg_training.starter import shipped_confidence
from everseg_training.training_set import FitResult, Fold, Target, TrainingSet


def score(
    learned: FitResult,
    examples: TrainingSet,
    engine: Engine,
    photos: Iterable[Path] | None = None,
    confidence: ConfidenceWeights | None = None,
) -> Scores:
    """By the labels in `examples`, on the learner's own held-out photos unless others are given."""
    cascade_of = served(learned, examples, engine, confidence=confidence)
    masked, negatives, detail = examples.masked, set(examples.negatives), asked_detail(examples)

    def scored(pair: tuple[Path, Fold]) -> tuple[Key, Score]:
        path, fold = pair
        target = masked[path]() if path in masked else None
        truth = bool(target.mask.any()) if target else path not in negatives
        if (key := _key(path, target, truth)) not in learned.scores:
            if target and fold.unseen is not None:
                target = Target(target.mask & fold.unseen, target.void | ~fold.unseen)
            with derived_from(path):
                found = _score(cascade_of(fold), Photo.from_path(path), target, truth, detail)
            learned.scores[key] = found
        return key, learned.scores[key]

    chosen = learned.held_out if photos is None else photos
    pairs = [(path, fold) for path in chosen if (fold := learned.without(path))]
    title, threads = f"{examples.name}: held out", engine.runtime.concurrency
    return Scores(dict(track_map(scored, pairs, title, threads)))


def served(
    learned: FitResult,
    examples: TrainingSet,
    engine: Engine,
    rivals: Sequence[LoadedClass] = (),
    confidence: ConfidenceWeights | None = None,
) -> Callable[[Fold], Cascade]:
    """Each fold's class as a release would serve it on this machine."""
    settings = {"detail": examples.detail} | learned.card.settings
    card = learned.card.model_copy(update={"settings": settings})

    @cache
    def cascade_of(fold: Fold) -> Cascade:
        file = ClassFile(card, engine.network, lambda _: fold.tensors)
        members = [*rivals, LoadedClass(card.name, 0, card.layer, "held out", file, file.router())]
        arbiters = {card.layer: arbiter_of(members, engine)} if card.head_kind else {}
        own = replace(engine, heads=HeadCache())  # The folds share one digest.
        return Cascade(own, 0, members, arbiters, confidence or shipped_confidence())

    return cascade_of


def serving_graph(patches: int, engine: Engine) -> str:
    """The graph that a class's scores come from. Scores from two graphs do not compare."""
    return "exact" if engine.serving(patches) is engine.runtime else "merged"


def asked_detail(examples: TrainingSet) -> Detail | None:
    """Whoever learns at low detail asks at it. High detail comes unasked."""
    return "low" if examples.detail == "low" else None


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
