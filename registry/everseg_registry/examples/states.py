"""Whether an example is in use, new or set aside: worked out from the log and the live version."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby

from pydantic import ValidationError
from pydantic_core import to_json

from everseg_cascade.classes.card import Card
from everseg_core.base_model import ImmutableModel
from everseg_registry.blobs import digest_of
from everseg_registry.examples.log import Log
from everseg_registry.examples.model import (
    Example,
    ExampleList,
    ExampleState,
    StoredExample,
    in_use,
)
from everseg_registry.release import ExamplesLearned, Selection


class States:
    """Computes the states of one class's examples in one release."""

    def __init__(self, log: Log, learned: ExamplesLearned | None, live: Card | None) -> None:
        self._log = log
        unrecorded = learned is None or learned.live is None
        self.live = (learned and learned.live) or _format_2_selection(log, live)
        self.newest = max(learned.newest if learned else 0, self.live.through)
        """The last log entry that any version has learned from."""
        if unrecorded and log.snapshot:
            self.newest = max(self.newest, _format_2_selection(log, None).through)

    def of_photo(self, photo: str) -> list[Example]:
        """All the labels that a photo has had, with their states, oldest first."""
        history = self._log.history.get(photo, [])
        is_live = any(one.version in self.live for one in history if one.kind != "unlabelled")
        return [Example(**dict(one), state=self._state(one, is_live)) for one in history]

    def of_all(self, name: str) -> "ExampleSet":
        history = [one for photo in self._log.history for one in self.of_photo(photo)]
        history.sort(key=lambda one: one.version)
        by_hand = frozenset(self._log.by_hand)
        return ExampleSet(name, self._log.version, history, self.live, self.newest, by_hand)

    def _state(self, example: StoredExample, is_live_photo: bool) -> ExampleState:
        version = example.version
        if example.removed:
            return "removed"
        if example.kind == "unlabelled":
            return "pending"
        if version in self.live:
            return "accepted"
        if version in self._log.refused:
            return "refused"
        if version > self.newest:
            return "pending"
        # A later version learned this and was rolled back. Manual edits to live photos survive.
        is_edit = is_live_photo and version in self._log.by_hand and version > self.live.through
        return "pending" if is_edit else "replaced"


@dataclass(frozen=True)
class ExampleSet:
    """A class's examples at one moment."""

    name: str
    version: int = 0
    history: Sequence[Example] = ()
    """Every example, oldest first, including labels that were later replaced."""
    live: Selection = field(default_factory=Selection)
    newest: int = 0
    by_hand: frozenset[int] = frozenset()
    """The numbers of the log entries that are manual edits."""

    @cached_property
    def accepted(self) -> list[Example]:
        """The examples that the live version was learned from, with the labels they had then."""
        return self.under(self.live)

    @cached_property
    def current(self) -> list[Example]:
        """Each photo in use, with its newest labels."""
        return in_use(self.listed)

    @property
    def pending(self) -> list[Example]:
        return [one for one in self.current if one.state == "pending" and one.kind != "unlabelled"]

    @cached_property
    def listed(self) -> list[Example]:
        by_photo = groupby(sorted(self.history, key=lambda o: o.photo), key=lambda o: o.photo)
        shown = {id(one) for _, labels in by_photo for one in listed(list(labels), self.live)}
        return [one for one in self.history if id(one) in shown]

    @cached_property
    def labelled_by_hand(self) -> set[str]:
        """The photos whose current labels came from a manual edit, such as one in the console."""
        made = {(o.photo, o.kind, o.labels) for o in self.history if o.version in self.by_hand}
        labelled = (one for one in self.current if one.kind != "unlabelled")
        return {one.photo for one in labelled if (one.photo, one.kind, one.labels) in made}

    def with_batch(self, examples: Iterable[StoredExample]) -> "ExampleSet":
        """A copy of the set with `examples` added as a pending batch."""
        batch = max((one.batch for one in self.history), default=0) + 1
        stamp = {"batch": batch, "version": self.version + 1, "state": "pending"}
        added = [Example.model_validate(dict(one) | stamp) for one in examples]
        return replace(self, version=self.version + bool(added), history=[*self.history, *added])

    def under(self, selection: Selection) -> list[Example]:
        newest = {one.photo: one for one in self.history if one.version in selection}
        return [one for one in newest.values() if one.kind != "unlabelled" and not one.removed]

    def select(self, leaving_out: Collection[int] = ()) -> Selection:
        """Select every log entry in use, except those in `leaving_out`."""
        without = {one.version for one in self.history if one.is_passed_over}.union(leaving_out)
        selection = Selection(through=self.version, without=tuple(sorted(without)))
        return selection.model_copy(update={"digest": _digest(self.under(selection))})

    def pending_entries(self, batches: Collection[int | None]) -> set[int]:
        return {
            one.version
            for one in self.history
            if one.batch in batches and one.state == "pending" and one.kind != "unlabelled"
        }

    def selection_of(self, card: Card) -> Selection | None:
        """The card's selection, or None if it is from another registry or partly forgotten."""
        try:
            selection = Selection.model_validate(card.settings.get("examples"))
        except ValidationError:
            return None
        is_ours = 0 < selection.through <= self.version
        return selection if is_ours and selection.digest == _digest(self.under(selection)) else None

    def still_gives(self, card: Card) -> bool:
        """Whether learning now would use the same photos and labels as this card's version."""
        then = self.selection_of(card)
        return then is not None and self.select(then.without).digest == then.digest

    def listing(self) -> ExampleList:
        kinds = Counter(one.kind for one in self.current)
        return ExampleList(
            name=self.name,
            version=self.version,
            images=kinds["mask"] + kinds["positive"],
            negatives=kinds["negative"],
            unlabelled=kinds["unlabelled"],
            pending=len(self.pending),
            set_aside=Counter(one.batch for one in self.listed if one.is_passed_over),
            removed=sum(one.removed for one in self.listed),
            waiting=sum(one.is_waiting for one in self.current),
            examples=self.listed,
        )


def listed(labels: Sequence[Example], live: Selection) -> Iterator[Example]:
    """Pick which of a photo's labels to list: the live, the current, and later set-aside ones."""
    if len(labels) > 1 and labels[0].kind == "unlabelled":
        labels = labels[1:]  # Hide the unlabelled placeholder.
    held = [one for one in labels if not one.is_passed_over]
    for learned in [one for one in held if one.version in live][-1:]:
        if learned is not held[-1] and learned.kind != "unlabelled" and not learned.removed:
            yield learned
    yield from held[-1:]
    later = [one for one in labels if not held or one.version > held[-1].version]
    yield from sorted({one.batch: one for one in later}.values(), key=lambda one: one.version)


def _digest(examples: Iterable[Example]) -> str:
    return digest_of(to_json(sorted((one.photo, one.kind, one.labels or "") for one in examples)))


class _Format2Setting(ImmutableModel):
    version: int


def _format_2_selection(log: Log, live: Card | None) -> Selection:
    """Rebuild a format 2 selection from the live card, since rollbacks left stored states wrong."""
    stored = log.snapshot.examples if log.snapshot else ()
    accepted = {one.version for one in stored if one.state == "accepted"}
    replaced = {one.version for one in stored if one.state == "replaced"}
    try:
        setting = _Format2Setting.model_validate(live and live.settings.get("examples"))
        through = min(setting.version, log.snapshot_version)
    except ValidationError:
        through = max(accepted | replaced, default=0)
    without = {one.version for one in stored if one.state == "refused"}
    if min(accepted, default=0) <= through:  # Otherwise the live version predates the fresh start.
        without |= replaced
    return Selection(through=through, without=tuple(sorted(without)))
