"""The default method for a class with masks: a patch head, a pixel head or an adapter, and why.

A network is trained only if the labels suggest that it will help, so easy classes stay fast.
"""

from everseg_cascade.engine import Engine
from everseg_training.learners import default
from everseg_training.learners.choice.adapter import with_adapter_if_better
from everseg_training.learners.choice.pixel import reason_for_pixels, try_pixel_head
from everseg_training.learners.shapes import measure_shapes
from everseg_training.training_set import FitResult, TrainingSet


def learn(training_set: TrainingSet, engine: Engine) -> FitResult:
    asked = training_set.head
    if asked == "patch":
        return default.learn(training_set, engine).saying("It has a patch head, as asked.")
    if asked == "adapter":
        from everseg_training.learners.adapter import learn as learn_adapter  # imports torch

        return learn_adapter(training_set, engine).saying("It has an adapter, as asked.")
    shapes = measure_shapes(training_set)
    reason = reason_for_pixels(shapes) if asked == "auto" else "that was asked for"
    why = "these objects are large"
    if reason and training_set.quick:
        hint = f"A pixel head would probably do better, since {reason}: leave out --quick."
        return default.learn(training_set, engine).saying(hint)
    if reason:
        outcome = try_pixel_head(training_set, engine, shapes, reason)
        if isinstance(outcome, FitResult):
            return outcome
        why = outcome
    return with_adapter_if_better(default.learn(training_set, engine), training_set, engine, why)
