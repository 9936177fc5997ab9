"""The default method: class files from `learn`, answering through the cascade."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from everseg_cascade.cascade import Cascade
from everseg_cascade.classes.classfile import SUFFIX, write_class
from everseg_cascade.classes.loaded import LoadedClass
from everseg_cascade.engine import Engine
from everseg_cascade.inference import Inference
from everseg_core.arrays import Floats
from everseg_core.options import TagOptions
from everseg_datasets import Dataset, Sample
from everseg_training.benchmarks.checkpoints import code_digest, data_digest
from everseg_training.benchmarks.tagging.course import Course, StepPredictions, in_chunks
from everseg_training.cascades import cascade_of, member_of
from everseg_training.features import encode_file
from everseg_training.learners import tagger
from everseg_training.progress import track, track_map
from everseg_training.training_set import Recipe, TrainingSet, training_set_for

_CODE = (
    __name__,
    "everseg_cascade.routers.tag",
    "everseg_cascade.taggers.tagging",
    "everseg_training.learners.tagger",
    "everseg_training.training_set",
)


def frozen_answers(course: Course) -> list[StepPredictions]:
    """Learn each class separately, and predict the test split's tags after each step.

    No class's answer depends on another's, so one pass over the test split serves all steps.
    """
    engine, checkpoints = course.engine, course.checkpoints.under(code_digest(*_CODE))
    recipe = Recipe(seed=course.seed, patches=course.patches)
    members: list[LoadedClass] = []
    for dataset in track(_datasets(course), "Steps", len(course.steps)):
        seen = checkpoints.under(recipe, data_digest(dataset.samples))
        for name in dataset.classes:
            learn = partial(_class_file, training_set_for(name, dataset, recipe), engine)
            data = seen.under(name).remember("class" + SUFFIX, learn)
            members.append(member_of(data, len(members) + 1, engine))
    tag = partial(_tag, cascade_of(members, engine), course)
    rows = in_chunks(checkpoints.under([member.digest for member in members]), course.test, tag)
    known = np.cumsum([len(step.new) for step in course.steps])
    return [StepPredictions(rows[:, :count, 0], rows[:, :count, 1] > 0) for count in known]


def _datasets(course: Course) -> Iterator[Dataset]:
    """Each step's dataset. Replay gives a frozen class only a few more negatives."""
    rng = np.random.default_rng(course.seed)
    kept: dict[Path, Sample] = {}
    for step in course.steps:
        samples = course.samples_of(step)
        own = {sample.image for sample in samples}
        replayed = [sample for image, sample in kept.items() if image not in own]
        yield Dataset("step", None, step.new, (*samples, *replayed), frozenset(step.new))
        for name in step.new:
            positives = [sample for sample in samples if name in sample.present]
            for index in rng.permutation(len(positives))[: course.replay]:
                kept[positives[index].image] = replace(positives[index], present=frozenset())


def _class_file(training_set: TrainingSet, engine: Engine) -> bytes:
    learned = tagger.learn(training_set, engine)
    return write_class(learned.card, learned.tensors)


def _tag(cascade: Cascade, course: Course, paths: Sequence[Path]) -> Floats:
    """(images, classes, 2): the confidence, and 1 where present."""
    order = course.order
    options = TagOptions(top_k=len(order))

    def answer(path: Path) -> list[tuple[float, bool]]:
        inference = Inference(*encode_file(course.engine, path, course.patches))
        tags = {tag.label: tag for tag in cascade.tags(inference, options).tags}
        return [(tags[name].confidence, tags[name].present) for name in order]

    threads = course.engine.runtime.concurrency
    return np.array(list(track_map(answer, paths, "Tagging", threads)), np.float32)
