"""The default learner: a router, a head and a sketch from one class's masks.

All is in closed form, but for a trained head where there are enough photos and it wins.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from everseg_cascade.classes.card import Calibration, Card, Quality
from everseg_cascade.classes.heads.conv import ConvHead
from everseg_cascade.networks.engine import Engine
from everseg_cascade.networks.features import Features
from everseg_cascade.parallel import map_ahead
from everseg_training.evaluation.metrics import mean_of
from everseg_training.learners.default.answers import corrected, guessed_mask
from everseg_training.learners.default.augmentation import Augmenter, TrainingSample
from everseg_training.learners.default.cross_validation import (
    THRESHOLD,
    CrossValidator,
    HeldOutPrediction,
    answered_iou,
    iou,
)
from everseg_training.learners.default.fitting import Correction, fit_models
from everseg_training.training_set import HeldOut, Learned, TrainingSet

_FEW_PHOTOS = 8
_GOOD_IOU = 0.7
"""With more photos, a class that does this well on held-out ones gains nothing from close-ups."""
_PHOTOS_TO_TRAIN = 20
"""Fewer cannot show that a trained head wins."""


def learn(training_set: TrainingSet, engine: Engine) -> Learned:
    return _Fit(training_set, engine).learned()


def held_out_answers(training_set: TrainingSet, engine: Engine) -> dict[Path, HeldOut]:
    fit = _Fit(replace(training_set, quick=True), engine)
    answers = dict(fit.learned().held_out)
    every = (*training_set.masked, *training_set.unmasked, *training_set.negatives)
    for sample in fit.augmenter.photos([path for path in every if path not in answers]):
        answers |= fit.answers(fit.validator.predictions([sample]))
    return answers


class _Fit:
    def __init__(self, training_set: TrainingSet, engine: Engine) -> None:
        self._set, self._engine, reference = training_set, engine, engine.reference
        self.augmenter = augmenter = Augmenter(training_set, engine)
        labelled, self._negatives = augmenter.positives(), augmenter.negatives()
        self._photos = [photo for photo in labelled if photo.pixels]
        self._crops, self._unmasked = augmenter.empty_crops(), augmenter.unmasked()
        self._samples = labelled + self._crops + augmenter.variations()
        self._guessed: list[TrainingSample] = []
        self._predictions: dict[CrossValidator, list[HeldOutPrediction]] = {}

        few = len(self._photos) < _FEW_PHOTOS
        if few or (iou(self._held_out(validator := self._fit())) or 0) < _GOOD_IOU:
            self._samples += augmenter.close_ups()
            validator = self._fit()
        if self._unmasked:
            whole = validator.models.whole
            self._guessed = [guessed_mask(sample, whole, reference) for sample in self._unmasked]
            validator = self._fit()
        marked = (s for s in labelled + self._negatives if s.image in training_set.corrections)
        checked = list(map_ahead(augmenter.as_served, marked, engine.runtime.concurrency))
        self.validator, self._corrections = corrected(
            validator, self._fit, self._calibrate, checked
        )
        self._calibration = self._calibrate(self.validator)

    def answers(self, predictions: Iterable[HeldOutPrediction]) -> dict[Path, HeldOut]:
        unmasked = set(self._set.unmasked)
        return {
            one.sample.image: one.answer(self._calibration, masked=one.sample.image not in unmasked)
            for one in predictions
        }

    def learned(self) -> Learned:
        training_set, validator = self._set, self.validator
        tensors, predictions = dict(validator.models.whole.tensors), self._held_out(validator)
        if trained := self._trained_head(predictions):
            tensors |= trained[0].tensors()
            predictions = trained[1]
        masked = self.answers(predictions)
        positive = masked | self.answers(validator.predictions(self._unmasked))
        noes = [sample for sample in self._negatives if sample.image in training_set.corrections]
        card = Card(
            format=2 if trained else 1,
            name=training_set.name,
            router_kind="template",
            head_kind="conv" if trained else "ridge",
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
                "ridge": validator.models.ridge,
            },
            quality=Quality(
                iou=answered_iou(masked.values()),
                recall=mean_of([answer.present for answer in positive.values()]),
                false_alarms=validator.false_alarms(
                    validator.outputs(self._negatives), self._calibration
                ),
            ),
        )
        fits = {one.sample.image: iou([one]) or 0 for one in predictions}
        return Learned(card, tensors, fits, positive | self.answers(validator.predictions(noes)))

    def _trained_head(
        self, predictions: list[HeldOutPrediction]
    ) -> tuple[ConvHead, list[HeldOutPrediction]] | None:
        if self._set.quick or self._set.legacy or len(predictions) < _PHOTOS_TO_TRAIN:
            return None
        from everseg_training.learners.default.trained_head import train_head  # imports torch

        reference, seed = self._engine.reference, self._set.seed
        trained = train_head(
            predictions, self.validator, self._samples, self._corrections, reference, seed
        )
        if trained is None:
            return None
        for one in self._corrections:  # No gain is worth bringing a corrected mistake back.
            before, after = (
                head.logits(Features(one.sample.raw, reference))[one.patches] > 0
                for head in (trained[0].ridge, trained[0])
            )
            if (after & ~before).any():
                return None
        return trained

    def _fit(self, corrections: Sequence[Correction] = ()) -> CrossValidator:
        reference, seed, folds = self._engine.reference, self._set.seed, self.augmenter.folds.count
        models = fit_models(
            self._samples, self._negatives, reference, seed, folds, self._guessed, corrections
        )
        return CrossValidator(models, reference)

    def _held_out(self, validator: CrossValidator) -> list[HeldOutPrediction]:
        if validator not in self._predictions:
            self._predictions = {validator: validator.predictions(self._photos)}
        return self._predictions[validator]

    def _calibrate(self, validator: CrossValidator) -> Calibration:
        kinds = (self._photos, self._negatives, self._crops)
        return validator.calibrate(*(list(validator.outputs(kind).values()) for kind in kinds))
