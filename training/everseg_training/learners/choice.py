"""The default method for a class with masks: patch heads or a pixel head, and why.

Only what the labels make plausible is tried, so large things never wait for a pixel head.
"""

from dataclasses import replace

from everseg_cascade.engine import Engine
from everseg_training.evaluation.held_out import score
from everseg_training.learners import default
from everseg_training.learners.shapes import Shapes, measure_shapes
from everseg_training.training_set import FitResult, TrainingSet

_THICK = 3.0
"""In patches. Thicker labels gain no more from a pixel head than from the refiner."""
_THIN = 0.8
"""Patch heads can hardly draw thinner ones, so they are tried only if a pixel head does badly."""
_BAD_IOU = 0.35
_CROWD = 5
"""A lone example cannot show that photos are of a kind. So many small things in it suggest so."""
_MUST_ADD = 0.03
"""To the closed-form head's IoU: what training that head, or refining it, would add too."""


def learn(training_set: TrainingSet, engine: Engine) -> FitResult:
    asked = training_set.head
    if asked == "patch":
        return _saying(default.learn(training_set, engine), "It has a patch head, as asked.")
    shapes = measure_shapes(training_set)
    thickness = f"its labels are {shapes.in_patches:.1f} patches thick"
    if asked == "auto" and shapes.in_patches >= _THICK:
        return _saying(default.learn(training_set, engine), f"It has a patch head: {thickness}.")
    if training_set.quick:
        hint = f"A pixel head would be likely to do better, since {thickness}: leave out --quick."
        return _saying(default.learn(training_set, engine), hint)
    return _learn_thin(training_set, engine, shapes, thickness)


def _learn_thin(
    training_set: TrainingSet, engine: Engine, shapes: Shapes, thickness: str
) -> FitResult:
    from everseg_training.learners.pixel import PixelFit  # imports torch
    from everseg_training.learners.pixel.routing import WholeImageFeatures

    def patch(why: str) -> FitResult:
        return _saying(default.learn(training_set, engine), f"It has a patch head: {why}.")

    wholes, is_open = WholeImageFeatures(training_set, engine), training_set.head == "auto"
    if is_open and (is_kind := wholes.are_of_one_kind()) is False:
        return patch(f"{thickness}, but a pixel head needs photos of one kind, and these vary")
    if is_open and is_kind is None and shapes.in_patches >= _THIN and shapes.count < _CROWD:
        return patch(f"{thickness}, and one photo cannot show that a pixel head would do better")
    fit = PixelFit(training_set, engine, shapes, wholes)
    pixel, why = fit.held_out(), thickness if is_open else "that was asked for"
    is_thin = shapes.in_patches < _THIN
    if is_open and not (is_thin and _iou(pixel, training_set, engine) >= _BAD_IOU):
        rival = default.learn(replace(training_set, quick=True), engine)
        if ious := _on_the_same_pixels(pixel, rival, training_set, engine):
            figures = "held-out IoU {:.0f} with a pixel head, {:.0f} with patches"
            figures = figures.format(*(100 * iou for iou in ious))
            if ious[0] < ious[1] + (-_MUST_ADD if is_thin else _MUST_ADD):
                return patch(f"a pixel head adds too little ({figures})")
            why = f"{thickness} ({figures})"
    return _saying(fit.finished(pixel), f"It has a pixel head at zoom {shapes.zoom:.3g}: {why}.")


def _on_the_same_pixels(
    pixel: FitResult, patch: FitResult, training_set: TrainingSet, engine: Engine
) -> tuple[float, float] | None:
    """Each one's IoU on what the pixel head held out. None if the other could hold nothing out."""
    folds = {}
    for photo in pixel.held_out:
        if (own := pixel.without(photo)) and (other := patch.without(photo)):
            folds[photo] = other if own.unseen is None else replace(other, unseen=own.unseen)
    both = pixel, replace(patch, without=folds.get, scores={})
    ours, theirs = (score(one, training_set, engine, folds).quality().iou for one in both)
    return None if ours is None or theirs is None else (ours, theirs)


def _iou(learned: FitResult, training_set: TrainingSet, engine: Engine) -> float:
    return score(learned, training_set, engine).quality().iou or 0


def _saying(learned: FitResult, sentence: str) -> FitResult:
    return replace(learned, remarks=[sentence, *learned.remarks])
