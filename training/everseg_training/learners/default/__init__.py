"""The default learner: a router, a head and a sketch from one class's masks, all in closed form."""

from pathlib import Path

from everseg_cascade.classes.card import Card, Quality
from everseg_cascade.networks.engine import Engine
from everseg_training.learners.default.augmentation import Augmenter
from everseg_training.learners.default.cross_validation import (
    THRESHOLD,
    CrossValidator,
    iou,
    recall,
)
from everseg_training.learners.default.fitting import fit_models
from everseg_training.training_set import HeldOut, Learned, TrainingSet

_FEW_PHOTOS = 8
_GOOD_IOU = 0.7
"""With more photos, a class that does this well on held-out ones gains nothing from close-ups."""


def held_out_answers(training_set: TrainingSet, engine: Engine) -> dict[Path, HeldOut]:
    learned, validator, augmenter = _learn(training_set, engine)
    answers, unmasked = dict(learned.held_out), training_set.unmasked
    rest = [
        p for p in (*training_set.masked, *unmasked, *training_set.negatives) if p not in answers
    ]
    for sample in augmenter.photos(rest):
        for prediction in validator.predictions([sample]):
            masked = sample.image not in unmasked
            answers[sample.image] = prediction.answer(learned.card.calibration, masked=masked)
    return answers


def learn(training_set: TrainingSet, engine: Engine) -> Learned:
    return _learn(training_set, engine)[0]


def _learn(training_set: TrainingSet, engine: Engine) -> tuple[Learned, CrossValidator, Augmenter]:
    reference, augmenter = engine.reference, Augmenter(training_set, engine)
    labelled, negatives = augmenter.positives(), augmenter.negatives()
    photos, crops = [photo for photo in labelled if photo.pixels], augmenter.empty_crops()
    samples, few = labelled + crops + augmenter.variations(), len(photos) < _FEW_PHOTOS

    def validate() -> CrossValidator:
        seed, folds = training_set.seed, augmenter.folds.count
        return CrossValidator(fit_models(samples, negatives, reference, seed, folds), reference)

    if few:
        samples += augmenter.close_ups()
    validator = validate()
    predictions = validator.predictions(photos)
    if not few and (iou(predictions) or 0) < _GOOD_IOU:
        samples += augmenter.close_ups()
        validator = validate()
        predictions = validator.predictions(photos)

    on_negatives = validator.outputs(negatives)
    calibration = validator.calibrate(
        [prediction.output for prediction in predictions],
        list(on_negatives.values()),
        list(validator.outputs(crops).values()),
    )
    card = Card(
        name=training_set.name,
        router_kind="template",
        head_kind="ridge",
        backbone=engine.identity,
        backbone_name=engine.network.name,
        calibration=calibration,
        threshold=THRESHOLD,
        images=len(photos),
        negatives=len(negatives),
        pixels=sum(photo.pixels for photo in photos),
        settings={
            "patches": training_set.patches,
            "views": len(samples),
            "ridge": validator.models.ridge,
        },
        quality=Quality(
            iou=iou(predictions),
            recall=recall(predictions, calibration),
            false_alarms=validator.false_alarms(on_negatives, calibration),
        ),
    )
    model = validator.models.whole
    tensors = {
        "router.template": model.router.template,
        **model.head.tensors(),
        **model.sketch.tensors(),
    }
    fits = {prediction.sample.image: iou([prediction]) or 0 for prediction in predictions}
    answers = {p.sample.image: p.answer(calibration) for p in predictions}
    return Learned(card, tensors, fits, answers), validator, augmenter
