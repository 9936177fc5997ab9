"""The default learner: a router, a head and a sketch from one class's masks, all in closed form."""

from everseg_cascade.classes.card import Card, Quality
from everseg_cascade.networks.engine import Engine
from everseg_training.learners.default.fitting import fit_models
from everseg_training.learners.default.shots import Camera
from everseg_training.learners.default.validation import THRESHOLD, Examiner, iou, recall
from everseg_training.training_set import Learned, Lesson

_FEW_PHOTOS = 8
_GOOD_IOU = 0.7
"""With more photos, a class that does this well on held-out ones gains nothing from close-ups."""


def learn(lesson: Lesson, engine: Engine) -> Learned:
    reference, camera = engine.reference, Camera(lesson, engine)
    photos, negatives, crops = camera.positives(), camera.negatives(), camera.empty_crops()
    shots, few = photos + crops + camera.variations(), len(photos) < _FEW_PHOTOS
    if few:
        shots += camera.close_ups()
    examiner = Examiner(fit_models(shots, negatives, reference, lesson.seed), reference)
    trials = examiner.trials(photos)
    if not few and (iou(trials) or 0) < _GOOD_IOU:
        shots += camera.close_ups()
        examiner = Examiner(fit_models(shots, negatives, reference, lesson.seed), reference)
        trials = examiner.trials(photos)

    on_negatives = examiner.outputs(negatives)
    calibration = examiner.calibrate(
        [trial.output for trial in trials],
        list(on_negatives.values()),
        list(examiner.outputs(crops).values()),
    )
    card = Card(
        name=lesson.name,
        router_kind="template",
        head_kind="ridge",
        backbone=engine.identity,
        backbone_name=engine.network.name,
        calibration=calibration,
        threshold=THRESHOLD,
        images=len(photos),
        negatives=len(negatives),
        pixels=sum(photo.pixels for photo in photos),
        settings={"patches": lesson.patches, "views": len(shots), "ridge": examiner.models.ridge},
        quality=Quality(
            iou=iou(trials),
            recall=recall(trials, calibration),
            false_alarms=examiner.false_alarms(on_negatives, calibration),
        ),
    )
    model = examiner.models.whole
    tensors = {
        "router.template": model.router.template,
        **model.head.tensors(),
        **model.sketch.tensors(),
    }
    return Learned(card, tensors, {trial.shot.image: iou([trial]) or 0 for trial in trials})
