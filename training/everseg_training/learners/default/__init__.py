"""The default learner: a router, a head and a sketch from one class's masks, all in closed form."""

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
from everseg_training.training_set import Learned, TrainingSet

_FEW_PHOTOS = 8
_GOOD_IOU = 0.7
"""With more photos, a class that does this well on held-out ones gains nothing from close-ups."""


def learn(training_set: TrainingSet, engine: Engine) -> Learned:
    reference, augmenter = engine.reference, Augmenter(training_set, engine)
    photos, negatives, crops = augmenter.positives(), augmenter.negatives(), augmenter.empty_crops()
    samples, few = photos + crops + augmenter.variations(), len(photos) < _FEW_PHOTOS
    if few:
        samples += augmenter.close_ups()
    validator = CrossValidator(
        fit_models(samples, negatives, reference, training_set.seed), reference
    )
    predictions = validator.predictions(photos)
    if not few and (iou(predictions) or 0) < _GOOD_IOU:
        samples += augmenter.close_ups()
        validator = CrossValidator(
            fit_models(samples, negatives, reference, training_set.seed), reference
        )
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
    return Learned(
        card,
        tensors,
        {prediction.sample.image: iou([prediction]) or 0 for prediction in predictions},
    )
