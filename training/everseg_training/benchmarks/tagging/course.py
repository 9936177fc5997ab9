"""What every method of a run is given, and what each gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from everseg_cascade.engine import Engine
from everseg_core.arrays import Bools, Floats
from everseg_datasets import Sample
from everseg_training.benchmarks.checkpoints import Checkpoints, data_digest
from everseg_training.benchmarks.tagging.protocol import TaggingStep
from everseg_training.progress import track

_CHUNK = 500


@dataclass(frozen=True, eq=False)
class StepPredictions:
    """The predictions after one step. Each array is (test images, classes known by then)."""

    confidence: Floats
    present: Bools


@dataclass(frozen=True, eq=False)
class Course:
    engine: Engine
    train: Sequence[Sample]
    test: Sequence[Sample]
    steps: Sequence[TaggingStep]
    patches: int
    replay: int
    seed: int
    checkpoints: Checkpoints

    @property
    def order(self) -> list[str]:
        return [name for step in self.steps for name in step.new]

    def samples_of(self, step: TaggingStep) -> list[Sample]:
        """The step's images, stripped of every label that it may not see."""
        new = frozenset(step.new)
        samples = (self.train[position] for position in step.images)
        return [replace(s, present=s.present & new, unknown=s.unknown & new) for s in samples]


def in_chunks(
    checkpoints: Checkpoints,
    samples: Sequence[Sample],
    compute: Callable[[Sequence[Path]], NDArray[Any]],
) -> NDArray[Any]:
    """`compute` for all samples, one row an image, checkpointed in chunks so that it can resume."""

    def rows_of(paths: Sequence[Path]) -> NDArray[Any]:
        name = data_digest(Sample(path, frozenset()) for path in paths)
        data = checkpoints.remember(name, lambda: safetensors.numpy.save({"rows": compute(paths)}))
        return safetensors.numpy.load(data)["rows"]

    images = [sample.image for sample in samples]
    chunks = [images[start : start + _CHUNK] for start in range(0, len(images), _CHUNK)]
    return np.concatenate([rows_of(chunk) for chunk in track(chunks, "Images")])
