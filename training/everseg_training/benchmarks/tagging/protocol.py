"""Which classes and which images each step of a protocol Bi-Cj gets."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from everseg_core.errors import ParameterError
from everseg_datasets import Sample


@dataclass(frozen=True)
class TaggingStep:
    new: tuple[str, ...]
    images: tuple[int, ...]
    """Indices into the training split. The step sees only their labels for `new`."""


@dataclass(frozen=True)
class TaggingProtocol:
    first: int
    later: int
    disjoint: bool = False
    """Protocol B, where no image serves two steps. In A, a step has every image of its classes."""

    @classmethod
    def parse(cls, text: str, *, disjoint: bool = False) -> Self:
        match = re.fullmatch(r"B(\d{1,6})-C(\d{1,6})", text.strip(), re.IGNORECASE)
        if not match or not int(match[2]):
            raise ParameterError(
                f"{text!r} is not a protocol: write Bi-Cj, such as B10-C2, "
                "for i classes first (B0: j) and then j a step"
            )
        return cls(int(match[1]), int(match[2]), disjoint)

    def __str__(self) -> str:
        return f"B{self.first}-C{self.later}"

    def steps(
        self, samples: Sequence[Sample], order: Sequence[str], seed: int
    ) -> list[TaggingStep]:
        """Split the classes into steps. The last step takes the rest, which may be fewer."""
        first = self.first or self.later
        if first > len(order):
            raise ParameterError(f"{self} begins with {first} classes, and there are {len(order)}")
        starts = [0, *range(first, len(order), self.later)]
        groups = [tuple(order[a:b]) for a, b in zip(starts, [*starts[1:], None], strict=True)]
        step_of = {name: index for index, group in enumerate(groups) for name in group}
        rng = np.random.default_rng(seed)
        images: list[list[int]] = [[] for _ in groups]
        for position, sample in enumerate(samples):
            takers = sorted({step_of[name] for name in sample.present if name in step_of})
            for index in [rng.choice(takers)] if self.disjoint and takers else takers:
                images[index].append(position)
        for name, index in step_of.items():
            if not any(name in samples[position].present for position in images[index]):
                raise ParameterError(f"protocol B leaves {name!r} no image; try another --seed")
        return [TaggingStep(new, tuple(own)) for new, own in zip(groups, images, strict=True)]
