"""Learners turn a training set into a class. One package a method, imported on demand."""

from collections.abc import Callable, Mapping
from pathlib import Path
from pkgutil import resolve_name

from everseg_cascade.errors import ParameterError
from everseg_cascade.networks.engine import Engine
from everseg_training.training_set import HeldOut, Learned, TrainingSet

Learner = Callable[[TrainingSet, Engine], Learned]

# By method, and by whether the training set has masks.
_LEARNERS = {
    ("default", True): "default:learn",
    ("default", False): "tagger:learn",
    ("cogcas", True): "cogcas:learn",
}


def learner_for(method: str, training_set: TrainingSet) -> Learner:
    if (method, training_set.has_masks) not in _LEARNERS:
        if (method, not training_set.has_masks) in _LEARNERS:
            raise ParameterError(
                f"the method {method} needs masks, and {training_set.name!r} has none"
            )
        raise ParameterError(f"unknown method {method!r}")
    learner: Learner = resolve_name(f"{__name__}.{_LEARNERS[method, training_set.has_masks]}")
    return learner


def held_out_answers(training_set: TrainingSet, engine: Engine) -> Mapping[Path, HeldOut]:
    """The closed-form learner's answer on each photo of the set, learned without its fold.

    Empty where there is only one photo to learn from.
    """
    package = "default" if training_set.has_masks else "tagger"
    answers: Mapping[Path, HeldOut] = resolve_name(f"{__name__}.{package}:held_out_answers")(
        training_set, engine
    )
    return answers
