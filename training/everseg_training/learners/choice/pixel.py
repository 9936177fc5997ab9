"""Whether a class gets a pixel head: for small or thin objects, and for many that touch."""

from everseg_cascade.engine import Engine
from everseg_training.evaluation.held_out import on_the_same_photos, score, score_objects
from everseg_training.learners import default
from everseg_training.learners.shapes import Shapes
from everseg_training.training_set import FitResult, TrainingSet

_THICK = 3.0
"""Labels thicker than this, in patches, gain no more from a pixel head than from the refiner."""
_THIN = 0.8
"""Patch heads can hardly draw thinner labels, so they are tried only if a pixel head does badly."""
_BAD_IOU = 0.35
_CROWD = 5
"""The objects in a photo that make a crowd. Even one such example suggests one kind of photo."""
_TOUCHING = 0.3
_MIN_GAIN = 0.03
"""The IoU that a pixel head must add to a patch head's: about what refining would add."""


def reason_for_pixels(shapes: Shapes) -> str | None:
    """Why a pixel head is worth trying, if it is."""
    if shapes.in_patches < _THICK:
        return f"its objects are small or thin, only {shapes.in_patches:.1f} patches thick"
    return "many of its objects touch" if _is_crowded(shapes) else None


def try_pixel_head(
    training_set: TrainingSet, engine: Engine, shapes: Shapes, why: str
) -> FitResult | str:
    """The better of a pixel head and a patch head, or the reason why no pixel head was trained."""
    from everseg_training.learners.kind_routing import WholeImageFeatures
    from everseg_training.learners.pixel import PixelFit  # imports torch

    wholes, is_auto = WholeImageFeatures(training_set, engine), training_set.head == "auto"
    if is_auto and (is_kind := wholes.are_of_one_kind()) is False:
        return f"{why}, but a pixel head needs photos of one kind, and these vary"
    if is_auto and is_kind is None and shapes.in_patches >= _THIN and shapes.count < _CROWD:
        return f"{why}, and one photo cannot show that a pixel head would do better"
    fit = PixelFit(training_set, engine, shapes, wholes)
    pixel, is_thin = fit.held_out(), shapes.in_patches < _THIN
    iou = is_auto and is_thin and score(pixel, training_set, engine).quality().iou
    if is_auto and (iou or 0) < _BAD_IOU:
        patch = default.learn(training_set, engine)
        if compared := _compare(pixel, patch, training_set, engine, shapes):
            wins, figures = compared
            if not wins:
                return patch.saying(
                    f"It has a patch head: a pixel head adds too little ({figures})."
                )
            why = f"{why} ({figures})"
    return fit.finished(pixel).saying(f"It has a pixel head at zoom {shapes.zoom:.3g}: {why}.")


def _is_crowded(shapes: Shapes) -> bool:
    return shapes.has_objects and shapes.count >= _CROWD and shapes.touching >= _TOUCHING


def _compare(
    pixel: FitResult, patch: FitResult, training_set: TrainingSet, engine: Engine, shapes: Shapes
) -> tuple[bool, str] | None:
    """Whether the pixel head wins, and the figures. None if either has no held-out score."""
    both = on_the_same_photos(pixel, patch)
    if _is_crowded(shapes):
        ours, theirs = (score_objects(one, training_set, engine).f1 for one in both)
        measure, lead = "F1 of matched objects", 0.0
    else:
        ours, theirs = (score(one, training_set, engine).quality().iou for one in both)
        measure, lead = "IoU", -_MIN_GAIN if shapes.in_patches < _THIN else _MIN_GAIN
    if ours is None or theirs is None:
        return None
    figures = f"{100 * ours:.0f} with a pixel head, {100 * theirs:.0f} with patches"
    return ours >= theirs + lead, f"held-out {measure} {figures}"
