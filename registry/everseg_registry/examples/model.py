"""A class's examples, as they are stored and listed, and the rules for changing them."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import PureWindowsPath
from typing import Literal, Self

from pydantic import ConfigDict, Field

from everseg_cascade.base_model import ImmutableModel
from everseg_cascade.classes.names import file_stem, is_windows_device
from everseg_cascade.masks.rle import Rle
from everseg_registry.release import Digest

Kind = Literal["mask", "positive", "negative", "unlabelled"]
"""`positive` holds the class, nobody has said where. `unlabelled` waits for its labels."""
State = Literal["pending", "accepted", "refused", "replaced"]
"""New or changed; in a version; set aside for making one worse; or left behind by a fresh start."""
MAX_OBJECTS = 2000


class Labels(ImmutableModel):
    """One class in one photo. Every mask has the size of the upright image."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    objects: tuple[Rle, ...] = Field(default=(), max_length=MAX_OBJECTS)
    separate: bool = True
    """Whether each is one object. If not, they only add up to the class's mask."""
    void: Rle | None = None
    """Pixels that are neither right nor wrong."""
    rejected: Rle | None = None
    """Regions marked as not the class."""


class Example(ImmutableModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    photo: Digest
    name: str
    """Of the file that it came in."""
    kind: Kind
    labels: Digest | None = None
    """For the kind `mask`."""
    correction: bool = False
    """No cap drops it, and a false alarm in it is trained away."""
    state: State = "pending"
    batch: int = 0
    version: int = 0
    """Of the set, when this was last labelled. A change to it names this number."""

    @property
    def is_set_aside(self) -> bool:
        return self.state in {"refused", "replaced"}


class ExampleSet(ImmutableModel):
    name: str
    version: int = 0
    edited: int = 0
    """The last version that added or deleted anything."""
    examples: tuple[Example, ...] = ()
    """Oldest first. A photo whose labels changed is here twice, until the new ones are accepted."""

    @property
    def accepted(self) -> list[Example]:
        return [one for one in self.examples if one.state == "accepted"]

    @property
    def current(self) -> list[Example]:
        """Each photo in use, with its newest labels."""
        return list({one.photo: one for one in self.examples if not one.is_set_aside}.values())

    @property
    def newest(self) -> dict[str, Example]:
        """By photo, whether in use or set aside."""
        return {one.photo: one for one in self.examples}

    def adding(self, batch: Iterable[Example], *, afresh: bool = False) -> Self:
        """What is here already is passed over, and a bare yes never replaces a mask."""
        known, new = {one.photo: one for one in self.current}, []
        for one in batch:
            old = known.get(one.photo)
            if old and old.kind == "mask" and one.kind == "positive":
                one = old
            is_same = old and (old.kind, old.labels) == (one.kind, one.labels)
            if afresh or not (old and is_same and old.correction >= one.correction):
                new.append(one)
        return self.putting(new)

    def putting(self, batch: Iterable[Example], number: int | None = None) -> Self:
        """As pending, in a new batch unless one is named. Accepted labels stay beside them."""
        number = number or 1 + max((one.batch for one in self.examples), default=0)
        stamp = {"state": "pending", "batch": number, "version": self.version + 1}
        added = {one.photo: one.model_copy(update=stamp) for one in batch}
        kept = [one for one in self.examples if one.photo not in added or one.state == "accepted"]
        return self._next([*kept, *added.values()], edited=True)

    def without(self, is_gone: Callable[[Example], bool]) -> Self:
        return self._next([one for one in self.examples if not is_gone(one)], edited=True)

    def accepting(self, version: int, afresh: int | None = None) -> Self:
        """Once a version was learned from the set as of `version`, or from the batch `afresh`."""
        seen = [one for one in self.examples if one.version <= version and not one.is_set_aside]
        used = {o.photo: o for o in seen if afresh in {None, o.batch} and o.kind != "unlabelled"}
        examples = []
        for one in self.examples:
            if used.get(one.photo) is one:
                examples.append(one.model_copy(update={"state": "accepted"}))
            elif one.version > version or one.is_set_aside or one.kind == "unlabelled":
                examples.append(one)
            elif one.photo not in used:
                examples.append(one.model_copy(update={"state": "replaced"}))
        return self._next(examples)

    def moving(self, batches: Collection[int], old: State, new: State) -> Self:
        return self._next(
            [
                one.model_copy(update={"state": new})
                if one.batch in batches and one.state == old and one.kind != "unlabelled"
                else one
                for one in self.examples
            ]
        )

    def _next(self, examples: Sequence[Example], *, edited: bool = False) -> Self:
        if tuple(examples) == self.examples:
            return self
        update = {"version": self.version + 1, "examples": tuple(examples)}
        return self.model_copy(update=update | ({"edited": self.version + 1} if edited else {}))


class LabelledExample(ImmutableModel):
    example: Example
    width: int
    height: int
    labels: Labels | None


class ExampleCounts(ImmutableModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    name: str
    version: int
    images: int
    """In use, with the class."""
    negatives: int
    unlabelled: int
    pending: int
    """Of those in use, how many no version has learned from."""
    set_aside: dict[int, int]
    """Photos, by batch."""


class ExampleList(ExampleCounts):
    examples: list[Example]


class ExampleSets(ImmutableModel):
    sets: list[ExampleCounts]


def list_examples(kept: ExampleSet) -> ExampleList:
    kinds = Counter(one.kind for one in kept.current)
    return ExampleList(
        name=kept.name,
        version=kept.version,
        images=kinds["mask"] + kinds["positive"],
        negatives=kinds["negative"],
        unlabelled=kinds["unlabelled"],
        pending=sum(one.state == "pending" and one.kind != "unlabelled" for one in kept.current),
        set_aside=Counter(one.batch for one in kept.examples if one.is_set_aside),
        examples=list(kept.examples),
    )


def file_name(given: str) -> str:
    """Safe as the last part of a path, anywhere."""
    path = PureWindowsPath(given.encode(errors="replace").decode())
    is_plain = re.fullmatch(r"\w[\w\-. ()]*\w", path.name) and len(path.name.encode()) <= 200
    if is_plain and not is_windows_device(path.name.partition(".")[0]):
        return path.name
    return file_stem(path.stem or "photo") + re.sub(r"[^.\w]", "", path.suffix, flags=re.ASCII)[:6]
