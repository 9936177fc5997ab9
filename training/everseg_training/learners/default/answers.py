"""Learning from cheap answers: a yes with no mask, and a false alarm that must not come again."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import cv2
import numpy as np

from everseg_cascade.calibration import Calibration
from everseg_cascade.features import Features
from everseg_cascade.networks.reference import Reference
from everseg_core.arrays import Bools
from everseg_training.learners.default.augmentation import TrainingSample
from everseg_training.learners.default.cross_validation import CrossValidator, HeldOutPrediction
from everseg_training.learners.default.fitting import ClassModel, Correction

_FIRST_WEIGHT = 0.004
_WEIGHT_GROWTH = 4
_MAX_ROUNDS = 4
_MAX_TOTAL_WEIGHT = 1.0
"""All corrections together never weigh more than this, relative to the labels."""
_SAFE_CONFIDENCE = 0.35
_SAFE_LOGIT = -1
"""Safety margins, since rivals or another copy of the photo will shift the outputs a little."""
_MIN_GUESSED_PATCHES = 4


def guessed_mask(sample: TrainingSample, model: ClassModel, reference: Reference) -> TrainingSample:
    """Pseudo-label a "yes" photo with the head's surest patches. The rest weigh little."""
    logits = model.head.logits(Features.of(sample.raw, reference))
    inside = logits >= min(np.sort(logits)[-min(_MIN_GUESSED_PATCHES, len(logits))], 1)
    labelled = np.where(inside, 1, np.where(logits < -3, 0.3, 0)).astype(np.float32)
    return replace(sample, share=inside.astype(np.float32), labelled=labelled)


def corrected(
    validator: CrossValidator,
    fit: Callable[[Sequence[Correction]], CrossValidator],
    calibrate: Callable[[CrossValidator], Calibration],
    photos: Sequence[TrainingSample],
) -> CrossValidator:
    """Hard negative mining: fit again, with more weight on each false alarm that is still there."""
    found: dict[TrainingSample, Correction] = {}
    for turn in range(_MAX_ROUNDS if photos else 0):
        calibration, is_clean = calibrate(validator), True
        for sample in photos:
            prediction = validator.in_sample(sample)
            wrong = _false_alarm(prediction, calibration)
            if wrong is None and not turn and sample.rejected is not None and sample.rejected.any():
                wrong = sample.rejected
            if wrong is not None:
                before, is_clean = found.get(sample), False
                found[sample] = (
                    Correction(sample, wrong | before.patches, _WEIGHT_GROWTH * before.weight)
                    if before
                    else Correction(sample, wrong, _FIRST_WEIGHT)
                )
        if is_clean:
            break
        scale = min(_MAX_TOTAL_WEIGHT / sum(one.weight for one in found.values()), 1)
        validator = fit([replace(one, weight=scale * one.weight) for one in found.values()])
    return validator


def _false_alarm(prediction: HeldOutPrediction, calibration: Calibration) -> Bools | None:
    """(patches,): the false alarm, or None. Claims that touch a true mask are no alarm."""
    sample, claimed = prediction.sample, prediction.logits > _SAFE_LOGIT
    if not sample.pixels:
        if prediction.confidence(calibration) <= _SAFE_CONFIDENCE:
            return None
        wrong = claimed & (sample.labelled > 0.5)
    else:
        grid = sample.raw.patches.shape[:2]
        parts = cv2.connectedComponents((prediction.logits > 0).reshape(grid).view(np.uint8))[
            1
        ].ravel()
        wrong = (parts > 0) & ~np.isin(parts, parts[(sample.share > 0) | (sample.labelled < 0.5)])
        if sample.rejected is not None:
            wrong |= claimed & sample.rejected
    return wrong if wrong.any() else None
