"""The anomaly head's learner. The photos without the class are its good parts."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from everseg_cascade.classes.card import Card
from everseg_cascade.classes.sketch import Sketch
from everseg_cascade.engine import Engine
from everseg_cascade.features import Features
from everseg_cascade.heads.anomaly import AnomalyHead, anomaly_score
from everseg_core.arrays import Floats
from everseg_core.errors import ParameterError
from everseg_datasets.report import listing
from everseg_training.features import encode_as_served, encode_file
from everseg_training.folds import content_key, shuffle_key
from everseg_training.learners.anomaly.bank import fill_bank
from everseg_training.learners.anomaly.cut import GoodScores
from everseg_training.learners.kind_routing import THRESHOLD, WholeImageFeatures
from everseg_training.progress import track_map
from everseg_training.training_set import FitResult, Fold, TrainingSet

MIN_GOOD_PARTS = 5
_FOLDS = 10
_MAX_SCORED = 200
"""The most good photos, and faulty ones, that are scored and whose scores the file stores."""
_SKETCH_PATCHES = 48


def learn(training_set: TrainingSet, engine: Engine) -> FitResult:
    by_content = {content_key(path): path for path in training_set.negatives}
    good = sorted(by_content.values(), key=partial(shuffle_key, seed=training_set.seed))
    if len(good) < MIN_GOOD_PARTS:
        raise ParameterError(
            f"{training_set.name!r} needs {MIN_GOOD_PARTS} different photos of good parts, and has "
            f"{len(good)}: its threshold comes from how much they differ. Twenty is better",
            code="too_few_good_parts",
        )
    masked = training_set.masked
    faulty = [*(path for path in masked if masked[path]().mask.any()), *training_set.unmasked]
    fit = _Fit(training_set, engine, good)
    return fit.learned(faulty)


class _Fit:
    def __init__(self, training_set: TrainingSet, engine: Engine, good: Sequence[Path]) -> None:
        self._set, self._engine, self._good = training_set, engine, good
        self._merges = engine.serving(training_set.patches) is engine.merged
        self._folds = {content_key(path): rank % _FOLDS for rank, path in enumerate(good)}
        self._bank = fill_bank(self._good_patches(), training_set.seed)

    def learned(self, faulty: Sequence[Path]) -> FitResult:
        name, good, bank = self._set.name, self._good, self._bank
        # If one fold holds the whole bank, compare its photos with the whole bank.
        banks = {
            fold: others if len(others := bank.patches[bank.folds != fold]) else bank.patches
            for fold in {None, *self._folds.values()}
        }
        scored = faulty[:_MAX_SCORED]
        good_scores, faulty_scores = (self._scores(photos, banks) for photos in (good, scored))
        models = [GoodScores.of(scores) for scores in good_scores]
        cuts = tuple(map(GoodScores.cut, models, good_scores, faulty_scores))
        routing = WholeImageFeatures(self._set, self._engine, good).routing()
        sample = self._features(good[0])[0].tokens
        sample = np.random.default_rng(0).choice(sample, (2, _SKETCH_PATCHES))
        shared = {**routing.router.tensors(), **Sketch(*sample).tensors()}
        folds = {
            n: Fold({**shared, **AnomalyHead(one, cuts).tensors()}) for n, one in banks.items()
        }
        # Real scores can have a longer tail than the model's, which the held-out ones then show.
        observed = float(np.mean(np.greater(good_scores[-1], cuts[-1].centre)))
        rejected = max(models[-1].rejected_by(cuts[-1]), observed)
        card = Card(
            name=name,
            router_kind="kind",
            head_kind="anomaly",
            backbone=self._engine.identity,
            backbone_name=self._engine.network.name,
            calibration=routing.calibration,
            threshold=THRESHOLD,
            images=len(faulty),
            negatives=len(good),
            settings={
                "expected_false_alarms": round(rejected, 4),
                "merged_graph": self._engine.network.export_version if self._merges else None,
            },
        )
        # By the exact graph, since the merged graph's scores vary enough to hide an odd photo.
        odd = [path.name for path, is_odd in zip(good, models[0].unusual, strict=True) if is_odd]
        return FitResult(
            card,
            folds[None].tensors,
            [*good[:_MAX_SCORED], *scored],
            lambda path: folds[self._folds.get(content_key(path))],
            _remarks(rejected, odd, bool(faulty)),
        )

    def _good_patches(self) -> Iterator[tuple[Floats, int]]:
        threads, title = self._engine.runtime.concurrency, f"{self._set.name}: good parts"
        encoded = track_map(self._features, self._good, title, threads)
        for done, (path, by_graph) in enumerate(zip(self._good, encoded, strict=True)):
            self._set.progress(0.8 * done / len(self._good))
            for features in by_graph:
                yield features.whitened, self._folds[content_key(path)]

    def _scores(self, photos: Sequence[Path], banks: dict[int | None, Floats]) -> list[list[float]]:
        """The photos' scores on each graph. A good photo's own fold is left out of the bank."""

        def scores(path: Path) -> list[float]:
            head = AnomalyHead(banks[self._folds.get(content_key(path))], ())
            return [float(anomaly_score(head.logits(one))) for one in self._features(path)]

        rows = list(track_map(scores, photos, f"{self._set.name}: threshold"))
        return [[row[graph] for row in rows] for graph in range(1 + self._merges)]

    def _features(self, path: Path) -> list[Features]:
        """The exact graph's features, then the merged graph's if this machine serves that."""
        encoders = (encode_file, encode_as_served)[: 1 + self._merges]
        return [encode(self._engine, path, self._set.patches)[1] for encode in encoders]


def _remarks(rejected: float, odd: Sequence[str], has_faulty: bool) -> list[str]:
    remarks = [
        "It has an anomaly head, which finds whatever is unlike its good parts.",
        f"Expect it to reject about {rejected:.1%} of good parts, if they vary as these do.",
    ]
    if odd:
        remarks.append(
            f"These good parts are unlike the others: {listing(sorted(odd), 10)}. "
            "If one is faulty, faults like it will be missed: roll back, and learn without it."
        )
    if not has_faulty:
        remarks.append(
            "No photo shows a fault, so the share of faults that it finds is unmeasured."
        )
    return remarks
