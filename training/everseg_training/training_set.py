"""All that a learner sees: one class's own labels, and nothing of any other class."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import Field, JsonValue

from everseg_cascade.classes.card import Card
from everseg_cascade.classes.rankers import SharedRanker
from everseg_cascade.networks.refiner import Refiner
from everseg_cascade.tensors import Tensors
from everseg_core.arrays import Bools, Floats
from everseg_core.base_model import ImmutableModel
from everseg_core.errors import ParameterError
from everseg_core.masks.rle import Rle
from everseg_core.names import name_key
from everseg_core.options import PATCHES, Detail
from everseg_datasets import Dataset, Sample
from everseg_registry.learn_options import HeadChoice, LearnOptions, Method
from everseg_training.evaluation.scores import Key, Score
from everseg_training.folds import content_key, shuffle_key

ASKED = ("method", "head", "detail", "seed")
"""The part of a recipe that a card records, and that the class's next version inherits."""

Refining = tuple[Refiner | None, SharedRanker | None]


class Recipe(ImmutableModel):
    """How a class is learned."""

    method: Method = "default"
    head: HeadChoice = "auto"
    detail: Detail = "standard"
    seed: int = 0
    quick: bool = False
    max_images: int | None = None
    patches: int = Field(default_factory=lambda given: PATCHES[given.get("detail", "standard")])
    """Patches an image. Benchmarks set it independently of `detail`."""

    @classmethod
    def asked(cls, options: LearnOptions, inherited: "Recipe") -> "Recipe":
        given = options.model_dump(include={*cls.model_fields}, exclude_none=True)
        return cls.model_validate(inherited.model_dump(include={*ASKED}) | given)


@dataclass(frozen=True)
class Answers:
    """The user's yes and no answers: photos from outside the datasets, without masks."""

    positives: Sequence[Path] = ()
    negatives: Sequence[Path] = ()


@dataclass(frozen=True)
class Target:
    """One class's labels in one image. Each array is (height, width)."""

    mask: Bools
    void: Bools
    rejected: Bools | None = None
    """Regions that the user marked as not the class. If there are any, the mask may be empty."""

    @classmethod
    def of(cls, mask: Bools, void: Bools | None, rejected: Bools | None) -> "Target":
        void = np.zeros_like(mask) if void is None else void
        return (
            cls(mask, void)
            if rejected is None
            else cls(mask & ~rejected, void & ~rejected, rejected)
        )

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
    """Returns the instance masks, or none if the labels do not tell objects apart."""


@dataclass(frozen=True)
class TrainingSet:
    name: str
    positives: Sequence[Positive]
    negatives: Sequence[Path]
    """Photos without the class: explicit ones first, then shuffled, so any prefix will do."""
    seed: int
    """The user's seed mixed with the name."""
    patches: int
    unmasked_positives: Sequence[Path] = ()
    """"Yes" answers: photos that hold the class, without a mask."""
    corrections: frozenset[Path] = frozenset()
    """The photos that the user gave as corrections. No cap drops them."""
    quick: bool = False
    """Whether to run only the closed-form learner."""
    head: HeadChoice = "auto"
    progress: Callable[[float], None] = field(default=lambda _: None, compare=False, repr=False)
    """A slow learner calls this with the share done, from 0 to 1."""
    refining: Callable[[], Refining] = field(
        default=lambda: (None, None), compare=False, repr=False
    )
    """Opens the networks that find a patch head's objects."""

    @property
    def detail(self) -> Detail:
        """The lowest detail that has at least `patches`."""
        return next((name for name, most in PATCHES.items() if self.patches <= most), "high")

    @property
    def photos(self) -> list[Path]:
        return [*self.masked, *self.unmasked, *self.negatives]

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
class Fold:
    """A class as it was learned without some of its photos."""

    tensors: Tensors
    unseen: Bools | None = None
    """(height, width): the held-out part of a photo whose other pixels were trained on."""


@dataclass(frozen=True)
class FitResult:
    """A learner's result. `evaluation.held_out` measures it."""

    card: Card
    tensors: Tensors
    held_out: Sequence[Path] = ()
    """The photos to measure the class on."""
    without: Callable[[Path], Fold | None] = lambda _: None
    """Returns a fold that did not see a photo, or None. Equal folds are the same object."""
    remarks: Sequence[str] = ()
    """Sentences for the report."""
    scores: dict[Key, Score] = field(default_factory=dict)
    """A cache of the scores computed so far."""
    base: "FitResult | None" = None
    """For an adapter: the class without it, which is cross-validated on all the photos."""

    def saying(self, sentence: str) -> "FitResult":
        return replace(self, remarks=[sentence, *self.remarks])

    def with_card(self, **changes: object) -> "FitResult":
        return replace(self, card=self.card.model_copy(update=changes))

    def with_settings(self, **settings: JsonValue) -> "FitResult":
        return self.with_card(settings=self.card.settings | settings)


def seed_for(name: str, seed: int) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed}/{name_key(name)}".encode()).digest()[:4])


def training_set_for(
    name: str, datasets: Dataset | Sequence[Dataset], recipe: Recipe, answers: Answers | None = None
) -> TrainingSet:
    """One class's training set. Datasets without the class are skipped; later ones override."""
    seed = seed_for(name, recipe.seed)
    order, answers = partial(shuffle_key, seed=seed), answers or Answers()
    noes = set(map(content_key, answers.negatives))
    given = noes.union(map(content_key, answers.positives))
    if twice := [p for p in answers.positives if content_key(p) in noes]:
        raise ParameterError(f"{twice[0].name} is among both the positives and the negatives")
    found: list[Positive | Path] = []
    yeses, corrections = [*answers.positives], {*answers.positives, *answers.negatives}
    for dataset in [datasets] if isinstance(datasets, Dataset) else datasets:
        if own := dataset.spelling(name):
            labelled = [s for s in dataset.samples if own not in s.unknown]
            again = {content_key(sample.image) for sample in labelled}
            found = [one for one in found if content_key(_path(one)) not in again]
            found += [_positive(s, own, dataset) if own in s.present else s.image for s in labelled]
            yeses += [path for path, note in dataset.notes.items() if note.kind == "positive"]
            corrections.update(path for path, note in dataset.notes.items() if note.correction)
    found.sort(key=lambda one: order(_path(one)))
    positives = [one for one in found if isinstance(one, Positive)][: recipe.max_images]
    others = [one for one in found if isinstance(one, Path) and content_key(one) not in given]
    known = {content_key(one.image) for one in positives}
    return TrainingSet(
        name,
        positives,
        [*sorted(answers.negatives, key=order), *others[: recipe.max_images]],
        seed,
        recipe.patches,
        unmasked_positives=sorted((p for p in yeses if content_key(p) not in known), key=order),
        corrections=frozenset(corrections),
        quick=recipe.quick,
        head=recipe.head,
    )


def _path(one: Positive | Path) -> Path:
    return one if isinstance(one, Path) else one.image


def _positive(sample: Sample, name: str, dataset: Dataset) -> Positive:
    if name in dataset.tag_only:
        return Positive(sample.image, None)

    def objects() -> list[Rle]:
        own = [one for one in (sample.read_instances or tuple)() if one.label == name]
        return [] if any(one.crowd for one in own) else [one.mask for one in own]

    note = dataset.notes.get(sample.image)
    return Positive(
        sample.image, partial(_read_target, sample, name, note.rejected if note else None), objects
    )


def _read_target(sample: Sample, name: str, rejected: Rle | None) -> Target:
    assert sample.read_masks is not None
    masks = sample.read_masks()
    return Target.of(masks.by_class[name], masks.void, rejected.decode() if rejected else None)


def pooled(mask: Bools, grid: tuple[int, int]) -> Floats:
    image = Image.fromarray(mask.astype(np.float32))
    return np.asarray(image.resize(grid[::-1], Image.Resampling.BOX), np.float32).ravel()
