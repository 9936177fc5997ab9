"""The default learner: a router, a head and a sketch from one class's masks, in closed form."""

from collections.abc import Sequence

from everseg_cascade.calibration import Calibration
from everseg_cascade.classes.card import Card
from everseg_cascade.engine import Engine
from everseg_core.parallel import map_ahead
from everseg_training.learners.default.answers import corrected, guessed_mask
from everseg_training.learners.default.augmentation import Augmenter, TrainingSample
from everseg_training.learners.default.cross_validation import (
    THRESHOLD,
    CrossValidator,
    iou,
)
from everseg_training.learners.default.fitting import Correction, fit_models
from everseg_training.training_set import FitResult, Fold, TrainingSet

_FEW_PHOTOS = 8
_GOOD_IOU = 0.7
"""Close-ups are skipped for a class with enough photos and at least this held-out IoU."""


def learn(training_set: TrainingSet, engine: Engine) -> FitResult:
    return _Fit(training_set, engine).learned()


class _Fit:
    def __init__(self, training_set: TrainingSet, engine: Engine) -> None:
        self._set, self._engine, reference = training_set, engine, engine.reference
        augmenter = Augmenter(training_set, engine)
        self._folds = augmenter.folds
        labelled, self._negatives = augmenter.positives(), augmenter.negatives()
        self._photos = [photo for photo in labelled if photo.pixels]
        self._crops, self._unmasked = augmenter.empty_crops(), augmenter.unmasked()
        self._samples = labelled + self._crops + augmenter.variations()
        self._guessed: list[TrainingSample] = []

        few = len(self._photos) < _FEW_PHOTOS
        if few or (iou((validator := self._fit()).predictions(self._photos)) or 0) < _GOOD_IOU:
            self._samples += augmenter.close_ups()
            validator = self._fit()
        if self._unmasked:
            whole = validator.models.whole
            self._guessed = [guessed_mask(sample, whole, reference) for sample in self._unmasked]
            validator = self._fit()
        marked = (s for s in labelled + self._negatives if s.image in training_set.corrections)
        checked = list(map_ahead(augmenter.as_served, marked, engine.runtime.concurrency))
        self.validator = corrected(validator, self._fit, self._calibrate, checked)
        self._calibration = self._calibrate(self.validator)

    def learned(self) -> FitResult:
        training_set, models, fold_of = self._set, self.validator.models, self._folds.of
        folds = {fold: Fold(model.tensors) for fold, model in models.without.items()}
        card = Card(
            name=training_set.name,
            router_kind="template",
            head_kind="ridge",
            backbone=self._engine.identity,
            backbone_name=self._engine.network.name,
            calibration=self._calibration,
            threshold=THRESHOLD,
            images=len(self._photos) + len(self._unmasked),
            negatives=len(self._negatives),
            pixels=sum(photo.pixels for photo in self._photos),
            settings={
                "patches": training_set.patches,
                "views": len(self._samples),
                "ridge": models.ridge,
            },
        )
        photos = [sample.image for sample in (*self._photos, *self._unmasked, *self._negatives)]
        return FitResult(card, models.whole.tensors, photos, lambda path: folds.get(fold_of(path)))

    def _fit(self, corrections: Sequence[Correction] = ()) -> CrossValidator:
        reference, seed, folds = self._engine.reference, self._set.seed, self._folds.count
        models = fit_models(
            self._samples, self._negatives, reference, seed, folds, self._guessed, corrections
        )
        return CrossValidator(models, reference)

    def _calibrate(self, validator: CrossValidator) -> Calibration:
        kinds = (self._photos, self._negatives, self._crops)
        return validator.calibrate(*(list(validator.outputs(kind).values()) for kind in kinds))
