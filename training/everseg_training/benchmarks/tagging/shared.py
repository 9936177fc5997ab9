"""The methods whose classes share layers: KBK, and its fine-tuned and joint baselines."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from everseg_cascade.taggers.kbk.file import KbkFile
from everseg_cascade.taggers.kbk.network import KbkNetwork
from everseg_cascade.taggers.kbk.tagger import THRESHOLD
from everseg_core.arrays import Floats, Halves
from everseg_datasets import Sample
from everseg_registry.learn_options import KbkPart
from everseg_training.benchmarks.checkpoints import code_digest, data_digest
from everseg_training.benchmarks.tagging.course import Course, StepPredictions, in_chunks
from everseg_training.benchmarks.tagging.protocol import TaggingStep
from everseg_training.benchmarks.tagging.variants import TaggingMethod, TaggingVariant
from everseg_training.learners.kbk.settings import KbkSettings
from everseg_training.learners.kbk.step import learn_step
from everseg_training.learners.kbk.tokens import TaggedTokens, labels_of, read_tokens
from everseg_training.progress import track

_POOLING_CODE = ("everseg_cascade.taggers.kbk.regions",)
_CODE = (
    __name__,
    "everseg_cascade.taggers.kbk",
    "everseg_training.learners.kbk",
    "everseg_training.learners.tagger.bags",
    "everseg_training.learners.tagger.fitting",
)


class SharedMethods:
    """Runs the shared methods, on regions that are pooled once for each image."""

    def __init__(self, course: Course) -> None:
        self._course = course
        self._train = self._pooled(course.train)
        self._test = self._pooled(course.test).astype(np.float32)
        self._test_digest = data_digest(course.test)

    def answers(self, variant: TaggingVariant) -> list[StepPredictions]:
        course = self._course
        without = tuple(KbkPart) if variant.method is TaggingMethod.FINETUNE else variant.without
        if variant.method is TaggingMethod.JOINT:
            images = sorted({position for step in course.steps for position in step.images})
            everything = TaggingStep(tuple(course.order), tuple(images))
            [last] = self._run([everything], KbkSettings(seed=course.seed))
            known = np.cumsum([len(step.new) for step in course.steps])
            by_step = [last[:, :count] for count in known]
        else:
            settings = KbkSettings.without(without, replay=course.replay, seed=course.seed)
            by_step = list(self._run(course.steps, settings))
        return [
            StepPredictions(probabilities, probabilities > THRESHOLD) for probabilities in by_step
        ]

    def _run(self, steps: Sequence[TaggingStep], settings: KbkSettings) -> Iterator[Floats]:
        """The test split's probabilities after each step."""
        course = self._course
        history: list[object] = [settings, code_digest(*_CODE)]
        tagger: KbkFile | None = None
        for step in track(steps, "Steps"):
            history += [step.new, data_digest(course.samples_of(step))]
            saved = course.checkpoints.under(history)
            data = saved.remember("tagger", partial(self._learn, tagger, step, settings))
            tagger = KbkFile.from_bytes(data, course.engine.identity)
            scores = saved.remember(self._test_digest, partial(self._score, tagger))
            yield np.frombuffer(scores, np.float32).reshape(len(self._test), -1)

    def _learn(self, previous: KbkFile | None, step: TaggingStep, settings: KbkSettings) -> bytes:
        tokens = self._train[list(step.images)].astype(np.float32)
        examples = TaggedTokens(tokens, labels_of(self._course.samples_of(step), step.new))
        return learn_step(previous, step.new, examples, settings, self._course.engine).to_bytes()

    def _score(self, tagger: KbkFile) -> bytes:
        return KbkNetwork(tagger).probabilities(self._test).tobytes()

    def _pooled(self, samples: Sequence[Sample]) -> Halves:
        course = self._course
        read = partial(read_tokens, course.engine, patches=course.patches)
        return in_chunks(course.checkpoints.under(code_digest(*_POOLING_CODE)), samples, read)
