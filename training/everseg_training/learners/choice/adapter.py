"""Whether a class with a patch head gets an adapter too."""

from everseg_cascade.engine import Engine
from everseg_cascade.networks.hardware import Device
from everseg_core.errors import ParameterError
from everseg_training.evaluation.held_out import on_the_same_photos, score
from everseg_training.evaluation.metrics import pooled_gain
from everseg_training.training_set import FitResult, Fold, TrainingSet

_MIN_PHOTOS = 15
"""The fewest photos that can both train an adapter and show that it is better."""
_GOOD_IOU = 0.8
"""On a CPU, no adapter is tried for a class whose IoU is two standard errors above this."""
_MIN_GAIN = 0.03
"""The IoU that an adapter must add, give or take a standard error, to be worth its latency."""


def with_adapter_if_better(
    patch: FitResult, training_set: TrainingSet, engine: Engine, why: str
) -> FitResult:
    """Add an adapter if it scores better. `why` explains why the class has no pixel head."""
    kept = patch.saying(f"It has a patch head: {why}.")
    if sum(path in training_set.masked for path in patch.held_out) < _MIN_PHOTOS:
        return kept
    quality = score(patch, training_set, engine).quality()
    is_good = (quality.iou or 0) - 2 * (quality.iou_error or 0) >= _GOOD_IOU
    if is_good and (training_set.quick or engine.runtime.device != Device.CUDA):
        return kept
    if training_set.quick:
        return patch.saying("An adapter may add several points of IoU: leave out --quick.")
    from everseg_training.learners.adapter import AdapterFit  # imports torch

    try:
        fit = AdapterFit(training_set, engine, patch)
    except ParameterError as refusal:
        return patch.saying(f"It has a patch head: {refusal}.")
    adapted = fit.held_out()
    ours, theirs = (score(one, training_set, engine) for one in on_the_same_photos(adapted, patch))
    gain, error = pooled_gain(theirs.overlaps(), ours.overlaps())
    with_it, without = (100 * (one.quality().iou or 0) for one in (ours, theirs))
    figures = f"held-out IoU {with_it:.0f} with it, {without:.0f} without"
    if gain <= 0 or gain + error < _MIN_GAIN:
        return patch.saying(f"It has a patch head: an adapter adds too little ({figures}).")
    adapted = fit.finished(adapted)
    if _false_alarms(adapted, training_set, engine) > _false_alarms(patch, training_set, engine):
        return patch.saying("It has a patch head: an adapter brought corrected mistakes back.")
    return adapted.saying(
        f"It has an adapter, which separates what the backbone alone confuses ({figures})."
    )


def _false_alarms(learned: FitResult, training_set: TrainingSet, engine: Engine) -> int:
    """How many of the user's "no" answers the finished class still fires on."""
    whole, noes = Fold(learned.tensors), training_set.corrections & {*training_set.negatives}
    as_it_is = FitResult(learned.card, whole.tensors, [*noes], lambda _: whole)
    return sum(one.present for one in score(as_it_is, training_set, engine).by_example.values())
