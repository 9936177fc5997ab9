"""Learners turn a training set into a class. One package a method, imported on demand."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import cast

from everseg_cascade.engine import Engine
from everseg_core.errors import ParameterError
from everseg_training.training_set import FitResult, TrainingSet

Learner = Callable[[TrainingSet, Engine], FitResult]

# By method, and by whether the training set has masks.
_LEARNERS = {
    ("default", True): "choice:learn",
    ("default", False): "tagger:learn",
    ("cogcas", True): "cogcas:learn",
}


def learner_for(method: str, training_set: TrainingSet) -> Learner:
    if training_set.head == "anomaly":
        return cast(Learner, resolve_name(f"{__name__}.anomaly:learn"))
    if (method, training_set.has_masks) not in _LEARNERS:
        if (method, not training_set.has_masks) in _LEARNERS:
            raise ParameterError(
                f"the method {method} needs masks, and {training_set.name!r} has none"
            )
        raise ParameterError(f"unknown method {method!r}")
    return cast(Learner, resolve_name(f"{__name__}.{_LEARNERS[method, training_set.has_masks]}"))
