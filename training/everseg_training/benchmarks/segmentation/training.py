"""What every method of a run learns from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from everseg_cascade.engine import Engine
from everseg_cascade.options import SegmentOptions
from everseg_training.benchmarks.checkpoints import Checkpoints, data_digest
from everseg_training.benchmarks.segmentation.protocol import Step
from everseg_training.datasets import Dataset
from everseg_training.lessons import Recipe


@dataclass(frozen=True, eq=False)
class Training:
    engine: Engine
    dataset: Dataset
    """Every training image. Only joint training may read it; the other methods get `steps`."""
    steps: Sequence[Step]
    recipe: Recipe
    options: SegmentOptions
    checkpoints: Checkpoints

    def new(self, step: int) -> tuple[str, ...]:
        return self.steps[step].new

    def work(self, step: int) -> Checkpoints:
        """For what is learned from one step's images, whichever protocol that step is part of."""
        return self.checkpoints.under(self.digests[step])

    @cached_property
    def digests(self) -> list[str]:
        """Of each step's images."""
        return [data_digest(step.images.samples) for step in self.steps]
