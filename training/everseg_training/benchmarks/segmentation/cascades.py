"""The methods that write class files, scored through the cascade that serves them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from pkgutil import resolve_name

from pydantic_core import to_json

from everseg_cascade.cascade import Cascade, Scores
from everseg_cascade.classes.arbiter import Arbiter, fit_arbiter
from everseg_cascade.classes.claims import Claim, Member
from everseg_cascade.classes.classfile import SUFFIX, ClassFile, write_class
from everseg_cascade.classes.names import DEFAULT_LAYER, file_stem
from everseg_cascade.masks.fusion import Fusion
from everseg_cascade.masks.rle import Rle
from everseg_cascade.networks.engine import Engine
from everseg_cascade.networks.features import Features
from everseg_cascade.options import SegmentOptions
from everseg_registry.blobs import digest_of
from everseg_training.benchmarks.segmentation.cases import Answer, Case, encode
from everseg_training.benchmarks.segmentation.protocol import SegmentationStep
from everseg_training.benchmarks.segmentation.training import Training
from everseg_training.benchmarks.segmentation.variants import LOOSE, Ablation, Variant
from everseg_training.learners import learner_for
from everseg_training.progress import track
from everseg_training.training_set import training_set_for

_WITHOUT_NEAR_OOD = "everseg_training.learners.cogcas:learn_without_near_ood"


class _Replay(Cascade):
    """Asks each class about an image once. That is exact, because a class never changes."""

    def score(self, features: Features) -> Scores:
        assert isinstance(features, Case)
        fresh = cache(partial(super().score, features))

        def score_of(member: Member) -> float:
            return features.recall(("score", member.digest), lambda: fresh()[member])

        return {member: score_of(member) for member in self.members}

    def run_heads(
        self, routed: Scores, features: Features, resting: Collection[Member] = ()
    ) -> list[Claim]:
        """No head rests, since a later step may need its answer. That changes no mask."""
        assert isinstance(features, Case)
        run = super().run_heads
        return [
            claim
            for m, score in routed.items()
            for claim in features.recall(
                ("head", m.digest, score), partial(run, {m: score}, features)
            )
        ]


class _NoRouter(_Replay):
    def score(self, features: Features) -> Scores:
        return dict.fromkeys(self.members, 1.0)


class _TrueRouter(_Replay):
    def score(self, features: Features) -> Scores:
        assert isinstance(features, Case)
        return {member: float(member.name in features.sample.present) for member in self.members}


_CASCADES: dict[Ablation | None, type[Cascade]] = {
    Ablation.NO_ROUTER: _NoRouter,
    Ablation.TRUE_ROUTER: _TrueRouter,
}


@dataclass(frozen=True, eq=False)
class CascadeModel:
    variant: Variant
    engine: Engine
    members: Sequence[Member]
    arbiter: Callable[[], Arbiter]
    options: SegmentOptions
    nbytes: int

    @cached_property
    def digest(self) -> str:
        return digest_of(to_json([self.variant, [member.digest for member in self.members]]))

    def answer(self, case: Case) -> Answer:
        scores = self._cascade.score(case)
        routed = self._cascade.route(scores, self.options)
        if self.variant.fusion == LOOSE:
            masks = self._loose(case, routed)
        else:
            masks = self._masks(case, routed, Fusion(str(self.variant.fusion)))
        named = {member.name: score for member, score in scores.items()}
        return Answer(masks, named, frozenset(member.name for member in routed))

    def own_mask(self, name: str, case: Case) -> tuple[float, Rle] | None:
        served = Cascade(self.engine, 0, self.members, {})
        options = self.options.model_copy(update={"fusion": Fusion.NONE, "classes": (name,)})
        segments = served.segment(case.photo, options, case).segments
        return next(((segment.score, segment.rle) for segment in segments), None)

    @cached_property
    def _cascade(self) -> Cascade:
        arbiters = {DEFAULT_LAYER: self.arbiter()} if self.variant.fusion == Fusion.ARBITER else {}
        return _CASCADES.get(self.variant.ablation, _Replay)(self.engine, 0, self.members, arbiters)

    def _masks(self, case: Case, routed: Scores, fusion: Fusion) -> Mapping[str, Rle]:
        def segment() -> dict[str, Rle]:
            options = self.options.model_copy(update={"fusion": fusion})
            answer = self._cascade.segment(case.photo, options, case)
            return {segment.label: segment.rle for segment in answer.segments}

        if fusion is Fusion.ARBITER:
            return segment()
        # Without an arbiter, classes that are not routed have no say.
        return case.recall((fusion, *((m.digest, score) for m, score in routed.items())), segment)

    def _loose(self, case: Case, routed: Scores) -> Mapping[str, Rle]:
        own, fused = (self._masks(case, routed, f) for f in (Fusion.NONE, Fusion.DISTRIBUTED))
        if own == fused:
            return fused
        masks = {name: rle.decode() for name, rle in fused.items()}
        for name in sorted(own.keys() & case.truth.by_class.keys()):
            rightful = own[name].decode() & case.truth.by_class[name]
            masks = {other: mask & ~rightful for other, mask in masks.items()}
            masks[name] = masks.get(name, rightful) | rightful
        return {name: encode(mask) for name, mask in masks.items()}


def cascade_models(variant: Variant, training: Training) -> list[CascadeModel]:
    """One a step. A class is learned only if no run has had the same training set before."""
    engine, near_ood = training.engine, variant.ablation is not Ablation.NO_NEAR_OOD
    paths = {}
    training_sets = [(step, name) for step in training.steps for name in step.new]
    for step, name in track(training_sets, f"Learning {variant.label}"):
        work = training.checkpoints.under(training.digests[step]).under(
            variant.method, near_ood, name
        )
        learn = partial(_learn, variant, training, step, name)
        paths[name] = work.file(file_stem(name) + SUFFIX, learn)
    members = [_member(path, index, engine) for index, path in enumerate(paths.values(), 1)]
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


def _member(path: Path, class_id: int, engine: Engine) -> Member:
    file = ClassFile.open(lambda: path, engine.network, engine.identity)
    return Member(file.card.name, class_id, DEFAULT_LAYER, digest_of(path), file, file.router())


def _arbiter(members: Sequence[Member], training: Training) -> Arbiter:
    def fit() -> bytes:
        return fit_arbiter([m.file for m in members], training.engine.reference).to_bytes()

    work = training.checkpoints.under(sorted(member.digest for member in members))
    return Arbiter.from_bytes(work.remember("arbiter", fit))
