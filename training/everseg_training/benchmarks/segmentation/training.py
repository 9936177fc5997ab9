"""What every method of a run learns from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from everseg_cascade.engine import Engine
from everseg_core.options import SegmentOptions
from everseg_datasets import Dataset
from everseg_training.benchmarks.checkpoints import Checkpoints, data_digest
from everseg_training.benchmarks.segmentation.protocol import SegmentationStep
from everseg_training.training_set import Recipe


@dataclass(frozen=True, eq=False)
class Training:
    engine: Engine
    dataset: Dataset
    """Every training image. Only joint training may read it; the other methods get `steps`."""
    steps: Sequence[SegmentationStep]
    recipe: Recipe
    options: SegmentOptions
    checkpoints: Checkpoints

    @cached_property
    def digests(self) -> dict[SegmentationStep, str]:
        """A hash of each step's images, so that protocols with a step in common share classes."""
        return {step: data_digest(step.images.samples) for step in self.steps}
