"""Learning each chosen class of a dataset from its own labels."""

from collections.abc import Callable, Sequence
from pathlib import Path

from everseg_cascade.classes.classfile import SUFFIX, write_class
from everseg_cascade.classes.names import file_stem
from everseg_cascade.networks.engine import Engine
from everseg_datasets import Dataset
from everseg_training.learners import learner_for
from everseg_training.progress import track
from everseg_training.training_set import Learned, Recipe, training_set_for

Progress = Callable[[float], None]
"""Told the share of the work that is done. It may raise, to stop the run."""


def learn_classes(
    dataset: Dataset, engine: Engine, recipe: Recipe, progress: Progress | None = None
) -> list[Learned]:
    training_sets = [
        training_set_for(name, dataset, recipe) for name in dataset.select(recipe.classes)
    ]
    learners = [learner_for(recipe.method, training_set) for training_set in training_sets]
    learned = []
    for training_set, learner in track(
        zip(training_sets, learners, strict=True), "Classes", len(training_sets)
    ):
        learned.append(learner(training_set, engine))
        if progress is not None:
            progress(len(learned) / len(training_sets))
    return learned


def write_classes(classes: Sequence[Learned], folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / (file_stem(learned.card.name) + SUFFIX) for learned in classes]
    for learned, path in zip(classes, paths, strict=True):
        path.write_bytes(write_class(learned.card, learned.tensors))
    return paths
