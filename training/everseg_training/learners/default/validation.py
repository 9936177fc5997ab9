"""Cross-validation: how a class does on photos that it did not see, and its calibration."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from everseg_cascade.arrays import Floats, sigmoid, top_mean
from everseg_cascade.classes.arbiter import fit_sketches
from everseg_cascade.classes.card import Calibration
from everseg_cascade.classes.presence import confidence
from everseg_cascade.classes.routers.template import TOP_PATCHES
from everseg_cascade.networks.features import View
from everseg_cascade.networks.reference import Reference
from everseg_training.learners.default.fitting import Model, Models
from everseg_training.learners.default.shots import Shot

SLOPE = 8
"""The score's log odds rise by this much from where the class is absent to where it is present."""
THRESHOLD = Calibration(centre=0.5, slope=SLOPE).score(0.2)
"""A class is routed from a fifth of that way up."""

_UNSEEN_LEVEL = 0.8


@dataclass(frozen=True, eq=False)
class Trial:
    """What a model says about a shot of a photo that it never saw."""

    shot: Shot
    output: float
    """The router's."""
    logits: Floats
    """(patches,), from the head."""
    support: Floats
    """(patches,), from the arbiter of a layer that holds this class alone."""

    def overlap(self) -> Floats:
        """Intersection and union with the labels, in patches."""
        # Soft, because upsampling puts an edge inside a patch whose logit is near zero.
        sides = np.stack([sigmoid(2 * self.logits), self.shot.share])
        return np.asarray(np.stack([sides.min(0), sides.max(0)]) @ self.shot.labelled, np.float32)

    def present(self, calibration: Calibration) -> bool:
        score = calibration.score(self.output)
        [sure] = confidence([score], self.logits[None], self.support[None])
        return score > THRESHOLD and bool(sure > 0.5)


class Examiner:
    """Shows each shot to the model that did not see its fold. Where there is none, it skips it."""

    def __init__(self, models: Models, reference: Reference) -> None:
        self.models, self._reference = models, reference
        self._arbiters = {
            fold: fit_sketches([model.sketch], 1, reference)
            for fold, model in models.without.items()
        }

    def trials(self, shots: Sequence[Shot]) -> list[Trial]:
        trials = []
        for shot, model in self._pairs(shots):
            view = View(shot.features, self._reference)
            [support] = self._arbiters[shot.fold].support(view, [0])
            trials.append(Trial(shot, _output(model, view), model.head.logits(view), support))
        return trials

    def outputs(self, shots: Sequence[Shot]) -> dict[Shot, float]:
        """The router's alone, which is far cheaper than a trial."""
        return {
            shot: _output(model, View(shot.features, self._reference))
            for shot, model in self._pairs(shots)
        }

    def calibrate(self, present: Sequence[float], *absent: Sequence[float]) -> Calibration:
        """From held-out outputs with the class, and from each kind of picture without it."""
        whole = self.models.whole
        high = _UNSEEN_LEVEL * whole.familiar
        if present:
            high += (float(np.median(present)) - high) * len(present) / (len(present) + 2)
        ordinary = (self._reference.whiten(self._reference.bank) @ whole.router.template).max(1)
        low = max(float(np.median(outputs)) for outputs in (ordinary, *absent) if len(outputs))
        low = min(low, 0.8 * high)
        span = max(high - low, 0.02)
        return Calibration(centre=low + span / 2, slope=SLOPE / span)

    def false_alarms(self, outputs: dict[Shot, float], calibration: Calibration) -> float | None:
        routed = [shot for shot, output in outputs.items() if calibration.score(output) > THRESHOLD]
        alarms = sum(trial.present(calibration) for trial in self.trials(routed))
        return alarms / len(outputs) if outputs else None

    def _pairs(self, shots: Sequence[Shot]) -> list[tuple[Shot, Model]]:
        without = self.models.without
        return [(shot, without[shot.fold]) for shot in shots if shot.fold in without]


def iou(trials: Sequence[Trial]) -> float | None:
    if not trials:
        return None
    intersection, union = np.sum([trial.overlap() for trial in trials], 0)
    return min(float(intersection / max(union, 1e-9)), 1)


def recall(trials: Sequence[Trial], calibration: Calibration) -> float | None:
    return sum(trial.present(calibration) for trial in trials) / len(trials) if trials else None


def _output(model: Model, view: View) -> float:
    return float(top_mean(model.router.evidence(view), TOP_PATCHES))
