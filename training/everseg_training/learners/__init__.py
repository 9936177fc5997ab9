"""Learners turn a lesson into a class. One package a method, imported when it is asked for."""

from collections.abc import Callable
from pkgutil import resolve_name

from everseg_cascade.errors import ParameterError
from everseg_cascade.networks.engine import Engine
from everseg_training.training_set import Learned, Lesson

Learner = Callable[[Lesson, Engine], Learned]

# By method, and by whether the lesson has masks.
_LEARNERS = {
    ("default", True): "default:learn",
    ("default", False): "tagger:learn",
    ("cogcas", True): "cogcas:learn",
}


def learner_for(method: str, lesson: Lesson) -> Learner:
    if (method, lesson.has_masks) not in _LEARNERS:
        if (method, not lesson.has_masks) in _LEARNERS:
            raise ParameterError(f"the method {method} needs masks, and {lesson.name!r} has none")
        raise ParameterError(f"unknown method {method!r}")
    learner: Learner = resolve_name(f"{__name__}.{_LEARNERS[method, lesson.has_masks]}")
    return learner
