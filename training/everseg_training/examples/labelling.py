"""Between training sets and kept examples."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from pydantic_core import to_json

from everseg_cascade.masks.rle import Rle
from everseg_registry.blobs import digest_of
from everseg_registry.examples.model import Example, Kind, Labels, file_name
from everseg_registry.examples.storage import Contents, ExampleStore
from everseg_training.folds import content_digest, shuffle_key
from everseg_training.training_set import Positive, Target, TrainingSet

MAX_NEGATIVES = 1000
"""Kept from one batch's datasets: more than any learner takes. Explicit ones are all kept."""
_SMALL_BATCH = 20
"""So few photos for a class that exists were picked because it got them wrong."""


def as_examples(
    given: TrainingSet, *, is_first: bool
) -> tuple[list[Example], dict[str, bytes | Path]]:
    """Also their photos and labels, by digest."""
    contents: dict[str, bytes | Path] = {}
    others = [path for path in given.negatives if path not in given.corrections][:MAX_NEGATIVES]
    are_picked = not is_first and len(given.positives) + len(others) <= _SMALL_BATCH

    def example(path: Path, kind: Kind, labels: Labels | None = None) -> Example:
        contents[photo := content_digest(path)], digest = path, None
        if labels is not None:
            data = to_json(labels)
            contents[digest := digest_of(data)] = data
        correction = are_picked or path in given.corrections
        return Example(
            photo=photo, name=file_name(path.name), kind=kind, labels=digest, correction=correction
        )

    noes = [path for path in given.negatives if path in given.corrections]
    return [
        *(example(path, "negative") for path in others),
        *(example(path, "positive") for path in given.unmasked),
        *(example(one.image, "mask", _labels(one)) for one in given.positives if one.read_target),
        *(example(path, "negative") for path in noes),
    ], contents


def _labels(positive: Positive) -> Labels:
    assert positive.read_target is not None
    target, objects = positive.read_target(), positive.objects()
    void = Rle.encode(target.void) if target.void.any() else None
    if objects and (Rle.union(objects).decode() == target.mask).all():
        return Labels(objects=tuple(objects), void=void)
    return Labels(objects=(Rle.encode(target.mask),), separate=False, void=void)


class Materials:
    """Examples as files on this machine."""

    def __init__(self, store: ExampleStore, at_hand: Contents, folder: Path) -> None:
        self._store, self._at_hand, self._folder = store, at_hand, folder
        self._paths: dict[str, Path] = {}

    def path(self, example: Example) -> Path:
        """It has the photo's own name, for messages, unless another photo took that."""
        if example.photo not in self._paths:
            name = file_name(example.name)
            if (path := self._folder / name).exists():
                path = self._folder / f"{example.photo[:12]}-{name}"
            self._folder.mkdir(parents=True, exist_ok=True)
            if isinstance(source := self._at_hand.get(example.photo), Path):
                shutil.copyfile(source, path)
            else:
                path.write_bytes(self._store.photo(example))
            self._paths[example.photo] = path
        return self._paths[example.photo]

    def training_set(self, examples: Sequence[Example], like: TrainingSet) -> TrainingSet:
        ordered = sorted(examples, key=lambda one: shuffle_key(self.path(one), like.seed))
        negatives = [one for one in ordered if one.kind == "negative"]
        return replace(
            like,
            positives=[self._positive(one) for one in ordered if one.kind == "mask"],
            negatives=[self.path(one) for one in sorted(negatives, key=lambda o: not o.correction)],
            unmasked_positives=[self.path(one) for one in ordered if one.kind == "positive"],
            corrections=frozenset(self.path(one) for one in ordered if one.correction),
        )

    def _positive(self, example: Example) -> Positive:
        if isinstance(data := self._at_hand.get(example.labels or ""), bytes):
            labels: Labels | None = Labels.model_validate_json(data)
        else:
            labels = self._store.labels(example)
        assert labels is not None
        objects = labels.objects if labels.separate else ()
        return Positive(self.path(example), partial(_target, labels), lambda: objects)


def _target(labels: Labels) -> Target:
    rejected = labels.rejected.decode() if labels.rejected else None
    mask = Rle.union(labels.objects).decode()
    void = np.zeros_like(mask) if labels.void is None else labels.void.decode()
    return (
        Target(mask, void)
        if rejected is None
        else Target(mask & ~rejected, void & ~rejected, rejected)
    )
