"""Protocol M-N: which classes each step brings, and which training images it sees."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from everseg_core.errors import ParameterError
from everseg_datasets import Dataset


@dataclass(frozen=True, eq=False)
class SegmentationStep:
    new: tuple[str, ...]
    known: tuple[str, ...]
    """All classes so far in the order learned, so `new` come last."""
    images: Dataset
    """The step's training images. A method reads only their labels for `new`."""


@dataclass(frozen=True)
class SegmentationProtocol:
    first: int
    later: int
    disjoint: bool = False
    """A step does not see images that hold a class of a later step."""

    @classmethod
    def parse(cls, text: str, *, disjoint: bool = False) -> "SegmentationProtocol":
        match = re.fullmatch(r"([1-9][0-9]{0,5})-([1-9][0-9]{0,5})", text)
        if match is None:
            raise ParameterError(
                f"the protocol {text!r} is not M-N, such as 15-1: M classes first, then N a step"
            )
        return cls(int(match[1]), int(match[2]), disjoint)

    def __str__(self) -> str:
        return f"{self.first}-{self.later}"

    def steps(self, dataset: Dataset, order: Sequence[str]) -> list[SegmentationStep]:
        """Split the classes into steps. The last step takes the rest, which may be fewer than N."""
        if self.first > len(order):
            raise ParameterError(
                f"the protocol {self} starts with {self.first} classes, "
                f"and there are only {len(order)} with masks to learn from"
            )
        ends = [*range(self.first, len(order), self.later), len(order)]
        starts = [0, *ends[:-1]]
        return [self._step(dataset, order, *span) for span in zip(starts, ends, strict=True)]

    def _step(
        self, dataset: Dataset, order: Sequence[str], start: int, end: int
    ) -> SegmentationStep:
        new, barred = order[start:end], order[end:] if self.disjoint else ()
        samples = tuple(
            sample
            for sample in dataset.samples
            if not sample.present.isdisjoint(new) and sample.present.isdisjoint(barred)
        )
        for name in new:
            if not any(name in sample.present for sample in samples):
                raise ParameterError(
                    f"every training image of {name!r} also holds a later class, "
                    "so the disjoint setting leaves it none",
                    code="empty_class",
                )
        return SegmentationStep(tuple(new), tuple(order[:end]), replace(dataset, samples=samples))
