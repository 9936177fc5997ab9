"""Cross-validation: how a class does on photos that it did not see, and its calibration."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from everseg_cascade.calibration import Calibration
from everseg_cascade.classes.arbiter import Arbiter, fit_sketches
from everseg_cascade.features import Features
from everseg_cascade.networks.reference import Reference
from everseg_cascade.ops import top_mean
from everseg_cascade.routers.template import TOP_PATCHES
from everseg_core.arrays import Floats
from everseg_training.evaluation.metrics import soft_overlap
from everseg_training.learners.default.augmentation import TrainingSample
from everseg_training.learners.default.fitting import ClassModel, FoldModels
from everseg_training.starter import shipped_confidence

SLOPE = 8
"""The score's log odds rise by this much from where the class is absent to where it is present."""
THRESHOLD = Calibration(centre=0.5, slope=SLOPE).score(0.2)
"""The routing threshold: the score a fifth of the way from absent to present."""

_UNSEEN_LEVEL = 0.8


@dataclass(frozen=True, eq=False)
class HeldOutPrediction:
    """What a model says about a sample of a photo that it never saw."""

    sample: TrainingSample
    model: ClassModel
    output: float
    """The router's raw output."""
    logits: Floats
    """(patches,), from the head."""
    support: Floats
    """(patches,), from the arbiter of a layer that holds this class alone."""

    def overlap(self) -> Floats:
        """Intersection and union with the labels, in patches."""
        return soft_overlap(self.logits, self.sample.share, self.sample.labelled)

    def confidence(self, calibration: Calibration) -> float:
        score = calibration.score(self.output)
        [sure] = shipped_confidence().confidence(
            np.array([score], np.float32), self.logits[None], self.support[None]
        )
        return float(sure) if score > THRESHOLD else 0


class CrossValidator:
    """Predicts each sample with the model that held out its fold, if there is one."""

    def __init__(self, models: FoldModels, reference: Reference) -> None:
        self.models, self._reference = models, reference
        self._arbiters = {
            fold: fit_sketches([model.sketch], (0,), reference)
            for fold, model in models.without.items()
        }

    def predictions(self, samples: Sequence[TrainingSample]) -> list[HeldOutPrediction]:
        return [
            self._predict(sample, model, self._arbiters[sample.fold])
            for sample, model in self._pairs(samples)
        ]

    def in_sample(self, sample: TrainingSample) -> HeldOutPrediction:
        """Predict with the full model, which was trained on this sample."""
        return self._predict(sample, self.models.whole, self._whole_arbiter)

    def outputs(self, samples: Sequence[TrainingSample]) -> dict[TrainingSample, float]:
        """The router's held-out outputs alone, which are far cheaper than predictions."""
        return {
            sample: _output(model, Features.of(sample.raw, self._reference))
            for sample, model in self._pairs(samples)
        }

    def calibrate(self, present: Sequence[float], *absent: Sequence[float]) -> Calibration:
        """Calibrate on held-out outputs: with the class, and for each kind of negative."""
        whole = self.models.whole
        high = _UNSEEN_LEVEL * whole.familiar
        if present:
            high += (float(np.median(present)) - high) * len(present) / (len(present) + 2)
        ordinary = (self._reference.whiten(self._reference.bank) @ whole.router.template).max(1)
        low = max(float(np.median(outputs)) for outputs in (ordinary, *absent) if len(outputs))
        low = min(low, 0.8 * high)
        span = max(high - low, 0.02)
        return Calibration(centre=low + span / 2, slope=SLOPE / span)

    @cached_property
    def _whole_arbiter(self) -> Arbiter:
        return fit_sketches([self.models.whole.sketch], (0,), self._reference)

    def _predict(
        self, sample: TrainingSample, model: ClassModel, arbiter: Arbiter
    ) -> HeldOutPrediction:
        features = Features.of(sample.raw, self._reference)
        [support] = arbiter.rows([0]).support(features)
        return HeldOutPrediction(
            sample, model, _output(model, features), model.head.logits(features), support
        )

    def _pairs(self, samples: Sequence[TrainingSample]) -> list[tuple[TrainingSample, ClassModel]]:
        without = self.models.without
        return [(sample, without[sample.fold]) for sample in samples if sample.fold in without]


def iou(predictions: Sequence[HeldOutPrediction]) -> float | None:
    if not predictions:
        return None
    intersection, union = np.sum([prediction.overlap() for prediction in predictions], 0)
    return min(float(intersection / max(union, 1e-9)), 1)


def _output(model: ClassModel, features: Features) -> float:
    return float(top_mean(model.router.evidence(features), TOP_PATCHES))
