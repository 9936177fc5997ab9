"""Learning each chosen class from its own labels."""

from collections.abc import Callable, Sequence
from pathlib import Path

from everseg_cascade.classes.classfile import SUFFIX, write_class
from everseg_cascade.classes.names import file_stem
from everseg_training.learners import learner_for
from everseg_training.learners.refining import for_refiner
from everseg_training.networks.opening import Networks
from everseg_training.progress import track
from everseg_training.training_set import Learned, TrainingSet

Progress = Callable[[float], None]
"""Told the share of the work that is done. It may raise, to stop the run."""


def learn_classes(
    training_sets: Sequence[TrainingSet],
    method: str,
    networks: Networks,
    progress: Progress | None = None,
) -> list[Learned]:
    learners = [learner_for(method, training_set) for training_set in training_sets]
    classes = []
    for own, learner in track(zip(training_sets, learners, strict=True), "Classes", len(learners)):
        learned = learner(own, networks.engine)
        is_refinable = method == "default" and own.has_masks and not own.quick
        if is_refinable and (refiner := networks.refiner_if_any()):
            learned = for_refiner(learned, own, refiner, networks.ranker())
        classes.append(learned)
        if progress is not None:
            progress(len(classes) / len(learners))
    return classes


def write_classes(classes: Sequence[Learned], folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / (file_stem(learned.card.name) + SUFFIX) for learned in classes]
    for learned, path in zip(classes, paths, strict=True):
        path.write_bytes(write_class(learned.card, learned.tensors))
    return paths
