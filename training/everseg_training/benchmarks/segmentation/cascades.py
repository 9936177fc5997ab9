"""The methods that write class files, scored through the cascade that serves them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pkgutil import resolve_name

import numpy as np
from pydantic_core import to_json

from everseg_cascade.cascade import Cascade
from everseg_cascade.classes.arbiter import Arbiter, row_order
from everseg_cascade.classes.classfile import SUFFIX, write_class
from everseg_cascade.classes.loaded import LoadedClass, RouterScores
from everseg_cascade.engine import Engine
from everseg_cascade.inference import Inference
from everseg_core.masks.rle import Rle
from everseg_core.names import file_stem
from everseg_core.options import Fusion, SegmentOptions
from everseg_registry.blobs import digest_of
from everseg_training.benchmarks.segmentation.cases import Case, CaseResult, encode
from everseg_training.benchmarks.segmentation.protocol import SegmentationStep
from everseg_training.benchmarks.segmentation.training import Training
from everseg_training.benchmarks.segmentation.variants import LOOSE, Ablation, Variant
from everseg_training.cascades import arbiter_of, cascade_of, member_of
from everseg_training.learners import learner_for
from everseg_training.progress import track
from everseg_training.training_set import training_set_for

_WITHOUT_NEAR_OOD = "everseg_training.learners.cogcas:learn_without_near_ood"


@dataclass(frozen=True, eq=False)
class CascadeModel:
    variant: Variant
    engine: Engine
    members: Sequence[LoadedClass]
    arbiter: Callable[[], Arbiter]
    options: SegmentOptions
    nbytes: int

    @cached_property
    def digest(self) -> str:
        return digest_of(to_json([self.variant, [member.digest for member in self.members]]))

    def answer(self, case: Case) -> CaseResult:
        scores = self._scores(case)
        routed = self._routed(case, scores)
        if self.variant.fusion == LOOSE:
            masks = self._loose(case, scores)
        else:
            masks = self._masks(case, scores, Fusion(str(self.variant.fusion)))
        named = {member.name: score for member, score in scores.items()}
        return CaseResult(masks, named, frozenset(member.name for member in routed))

    def own_mask(self, name: str, case: Case) -> tuple[float, Rle] | None:
        served, afresh = (
            cascade_of(self.members, self.engine),
            Inference(case.photo.size, replace(case.features)),
        )
        options = self.options.model_copy(update={"fusion": Fusion.NONE, "classes": (name,)})
        segments = served.segment(afresh, options).segments
        return next(((segment.score, segment.rle) for segment in segments), None)

    @cached_property
    def _cascade(self) -> Cascade:
        arbiter = self.arbiter() if self.variant.fusion == Fusion.ARBITER else None
        return cascade_of(self.members, self.engine, arbiter)

    def _scores(self, case: Case) -> RouterScores:
        """Each router's score, cached for the image. That is exact, since a class never changes."""
        members = self._cascade.members
        if self.variant.ablation is Ablation.NO_ROUTER:
            return dict.fromkeys(members, 1.0)
        if self.variant.ablation is Ablation.TRUE_ROUTER:
            return {member: float(member.name in case.sample.present) for member in members}

        @cache
        def fresh() -> RouterScores:
            scores = self._cascade.runner.run(case.inference, self.options.patches).scores()
            return dict(zip(members, scores.tolist(), strict=True))

        def score_of(member: LoadedClass) -> float:
            return case.recall(("score", member.digest), lambda: fresh()[member])

        return {member: score_of(member) for member in members}

    def _routed(self, case: Case, scores: RouterScores) -> RouterScores:
        given = np.array([*scores.values()])
        return self._cascade.route(
            case.inference, self.options, lambda _: False, scores=given
        ).routed

    def _masks(self, case: Case, scores: RouterScores, fusion: Fusion) -> Mapping[str, Rle]:
        def segment() -> dict[str, Rle]:
            options = self.options.model_copy(update={"fusion": fusion})
            answer = self._cascade.segment(case.inference, options, np.array([*scores.values()]))
            return {segment.label: segment.rle for segment in answer.segments}

        if fusion is Fusion.ARBITER:
            return segment()
        # Without an arbiter, the masks depend only on the routed classes, so cache by those.
        routed = self._routed(case, scores)
        return case.recall((fusion, *((m.digest, score) for m, score in routed.items())), segment)

    def _loose(self, case: Case, scores: RouterScores) -> Mapping[str, Rle]:
        own, fused = (self._masks(case, scores, f) for f in (Fusion.NONE, Fusion.DISTRIBUTED))
        if own == fused:
            return fused
        masks = {name: rle.decode() for name, rle in fused.items()}
        for name in sorted(own.keys() & case.truth.by_class.keys()):
            rightful = own[name].decode() & case.truth.by_class[name]
            masks = {other: mask & ~rightful for other, mask in masks.items()}
            masks[name] = masks.get(name, rightful) | rightful
        return {name: encode(mask) for name, mask in masks.items()}


def cascade_models(variant: Variant, training: Training) -> list[CascadeModel]:
    """One model a step. A class that an earlier run learned from the same data is reused."""
    engine, near_ood = training.engine, variant.ablation is not Ablation.NO_NEAR_OOD
    paths = {}
    training_sets = [(step, name) for step in training.steps for name in step.new]
    for step, name in track(training_sets, f"Learning {variant.label}"):
        work = training.checkpoints.under(training.digests[step]).under(
            variant.method, near_ood, name
        )
        learn = partial(_learn, variant, training, step, name)
        paths[name] = work.file(file_stem(name) + SUFFIX, learn)
    members = [
        member_of(path.read_bytes(), index, engine) for index, path in enumerate(paths.values(), 1)
    ]
    models = []
    for step in training.steps:
        known = members[: len(step.known)]
        arbiter = partial(_arbiter, known, training)
        nbytes = sum(paths[name].stat().st_size for name in step.known)
        models.append(CascadeModel(variant, engine, known, arbiter, training.options, nbytes))
    return models


def _learn(variant: Variant, training: Training, step: SegmentationStep, name: str) -> bytes:
    training_set = training_set_for(name, step.images, training.recipe)
    if variant.ablation is Ablation.NO_NEAR_OOD:
        learner = resolve_name(_WITHOUT_NEAR_OOD)
    else:
        learner = learner_for(variant.method, training_set)
    learned = learner(training_set, training.engine)
    return write_class(learned.card, learned.tensors)


def _arbiter(members: Sequence[LoadedClass], training: Training) -> Arbiter:
    def fit() -> bytes:
        return arbiter_of(members, training.engine).to_bytes()

    work = training.checkpoints.under(sorted(member.digest for member in members))
    return Arbiter.from_bytes(
        work.remember("arbiter", fit), row_order({m.id: m.file for m in members})
    )
