"""All that a learner sees: one class's own labels, and nothing of any other class."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import Field

from everseg_cascade.arrays import Bools, Floats
from everseg_cascade.classes.card import Card
from everseg_cascade.classes.names import name_key
from everseg_cascade.classes.tensors import Tensors
from everseg_cascade.errors import ParameterError
from everseg_cascade.masks.rle import Rle
from everseg_cascade.options import PATCHES
from everseg_datasets import Dataset, Sample
from everseg_registry.learn_options import LearnOptions
from everseg_training.folds import content_key, shuffle_key


class Recipe(LearnOptions):
    """The options of `learn`, and what goes with them on this machine."""

    negatives: tuple[Path, ...] = ()
    """Photos from outside the dataset that hold none of the classes."""
    positives: tuple[Path, ...] = ()
    """Those that hold the class, nobody has said where."""
    patches: int = Field(default_factory=lambda given: PATCHES[given.get("detail", "standard")])
    """An image. Benchmarks set it apart from `detail`."""


@dataclass(frozen=True)
class Target:
    """Where one class is in one image, each (height, width)."""

    mask: Bools
    void: Bools
    rejected: Bools | None = None
    """Regions marked as not the class: corrections. Beside them the mask may be empty."""

    def on_grid(self, grid: tuple[int, int]) -> tuple[Floats, Floats]:
        """For each patch: the class's share of its labelled pixels, and the share labelled."""
        covered, labelled = (pooled(m, grid) for m in (self.mask, self.mask | ~self.void))
        return np.asarray(covered / np.maximum(labelled, 1e-6), np.float32), labelled


@dataclass(frozen=True)
class Positive:
    image: Path
    read_target: Callable[[], Target] | None
    """None in a training set from image-level labels."""

    objects: Callable[[], Sequence[Rle]] = tuple
    """Gives none where the labels do not tell them apart."""


@dataclass(frozen=True)
class TrainingSet:
    name: str
    positives: Sequence[Positive]
    negatives: Sequence[Path]
    """In a seeded random order, the user's explicit ones first: a learner may take any prefix."""
    seed: int
    """The user's seed mixed with the name."""
    patches: int
    unmasked_positives: Sequence[Path] = ()
    """Yes answers: photos that hold the class, nobody has said where."""
    corrections: frozenset[Path] = frozenset()
    """Those of its photos that the user gave as corrections. No cap drops them."""
    quick: bool = False
    """Only the closed-form learner runs."""
    legacy: bool = False
    """For a registry of format 1: the class file must be of format 1 too."""

    @cached_property
    def has_masks(self) -> bool:
        return any(p.read_target and p.read_target().mask.any() for p in self.positives)

    @property
    def masked(self) -> dict[Path, Callable[[], Target]]:
        return {p.image: p.read_target for p in self.positives if p.read_target}

    @property
    def unmasked(self) -> list[Path]:
        """All the photos that are only known to hold the class."""
        return [*(p.image for p in self.positives if not p.read_target), *self.unmasked_positives]

    def take(self, photos: Iterable[Path], cap: int) -> list[Path]:
        """Every correction, and the first `cap` of the others, in an order set by their content."""
        photos = list(dict.fromkeys(photos))
        others = [photo for photo in photos if photo not in self.corrections]
        taken = [*self.corrections.intersection(photos), *others[:cap]]
        return sorted(taken, key=partial(shuffle_key, seed=self.seed))


@dataclass(frozen=True, eq=False)
class HeldOut:
    """What the class, alone in a layer, says about a photo that it was not learned from."""

    confidence: float
    present: bool
    intersection: float | None = None
    """Of the answer with the labels, as a share of the photo. An absent class covers nothing.
    None where there is no mask to compare: a yes answer, or a class that only tags."""
    union: float | None = None
    logits: Floats | None = None
    """(rows, columns), from the head. None for a class that only tags."""

    tensors: Tensors | None = None
    """Of the class as it was learned without this photo's fold."""


@dataclass(frozen=True)
class Learned:
    card: Card
    tensors: Tensors
    fits: Mapping[Path, float] = field(default_factory=dict)
    """From 0 to 1, how well each positive agrees with a model that never saw it."""
    held_out: Mapping[Path, HeldOut] = field(default_factory=dict)
    """Of the photos that it was learned from, by the kind of head that it has."""


def seed_for(name: str, seed: int) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed}/{name_key(name)}".encode()).digest()[:4])


def training_set_for(
    name: str, datasets: Dataset | Sequence[Dataset], recipe: Recipe
) -> TrainingSet:
    """A dataset that does not know the class says nothing of it. Of two, the later one is right."""
    seed = seed_for(name, recipe.seed)
    order = partial(shuffle_key, seed=seed)
    noes = set(map(content_key, recipe.negatives))
    given = noes.union(map(content_key, recipe.positives))
    if twice := [p for p in recipe.positives if content_key(p) in noes]:
        raise ParameterError(f"{twice[0].name} is among both the positives and the negatives")
    found: list[Positive | Path] = []
    for dataset in [datasets] if isinstance(datasets, Dataset) else datasets:
        if own := dataset.spelling(name):
            labelled = [s for s in dataset.samples if own not in s.unknown]
            again = {content_key(sample.image) for sample in labelled}
            found = [one for one in found if content_key(_path(one)) not in again]
            found += [_positive(s, own, dataset) if own in s.present else s.image for s in labelled]
    found.sort(key=lambda one: order(_path(one)))
    positives = [one for one in found if isinstance(one, Positive)][: recipe.max_images]
    others = [one for one in found if isinstance(one, Path) and content_key(one) not in given]
    known = {content_key(one.image) for one in positives}
    return TrainingSet(
        name,
        positives,
        [*sorted(recipe.negatives, key=order), *others[: recipe.max_images]],
        seed,
        recipe.patches,
        unmasked_positives=sorted(
            (p for p in recipe.positives if content_key(p) not in known), key=order
        ),
        corrections=frozenset([*recipe.positives, *recipe.negatives]),
        quick=recipe.quick,
    )


def _path(one: Positive | Path) -> Path:
    return one if isinstance(one, Path) else one.image


def _positive(sample: Sample, name: str, dataset: Dataset) -> Positive:
    if name in dataset.tag_only:
        return Positive(sample.image, None)

    def objects() -> list[Rle]:
        own = [one for one in (sample.read_instances or tuple)() if one.label == name]
        return [] if any(one.crowd for one in own) else [one.mask for one in own]

    return Positive(sample.image, partial(_read_target, sample, name), objects)


def _read_target(sample: Sample, name: str) -> Target:
    assert sample.read_masks is not None
    masks = sample.read_masks()
    mask = masks.by_class[name]
    return Target(mask, np.zeros_like(mask) if masks.void is None else masks.void)


def pooled(mask: Bools, grid: tuple[int, int]) -> Floats:
    image = Image.fromarray(mask.astype(np.float32))
    return np.asarray(image.resize(grid[::-1], Image.Resampling.BOX), np.float32).ravel()
