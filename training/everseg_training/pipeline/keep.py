"""Saving a class's new examples before any training, so that an interrupted run loses none.

The class is learned from everything kept by then. If two people add examples at once, the later
version holds both batches.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp

from everseg_core.errors import ParameterError
from everseg_registry.errors import DamagedError
from everseg_registry.examples.edits import forgotten_meanwhile
from everseg_registry.examples.forgetting import finish_forgetting
from everseg_registry.examples.model import Example, StoredExample
from everseg_registry.examples.states import ExampleSet
from everseg_registry.release import Selection
from everseg_registry.snapshot import Snapshot
from everseg_training.inputs import Request
from everseg_training.pipeline.examples import ExampleFiles
from everseg_training.pipeline.plan import Plan
from everseg_training.training_set import TrainingSet


@dataclass(frozen=True, eq=False)
class Kept:
    """One class, with all that it is to be learned from."""

    plan: Plan
    log: ExampleSet | None = None
    """The class's log of examples. None without `--add`."""
    files: ExampleFiles | None = None
    batch: int | None = None
    """This run's batch, or else the last pending one."""
    earlier: frozenset[int] = frozenset()
    """Other pending batches, which the gate judges separately."""
    left_out: frozenset[int] = frozenset()
    """The log entries that this version does not learn from."""
    refused: frozenset[int] = frozenset()
    """The batches of `earlier` that the gate refused."""

    @cached_property
    def selection(self) -> Selection | None:
        return self.log.select(self.left_out) if self.log else None

    @cached_property
    def used(self) -> list[Example]:
        return self.log.under(self.selection) if self.log and self.selection else []

    @cached_property
    def examples(self) -> TrainingSet:
        return self.training_set(self.used) if self.log else self.plan.given

    def training_set(self, examples: Sequence[StoredExample]) -> TrainingSet:
        assert self.files is not None
        return self.files.training_set(examples, self.plan.given)

    def without(self, batches: Collection[int | None]) -> "Kept":
        assert self.log is not None
        return replace(self, left_out=self.left_out | self.log.pending_entries(batches))


def keep(plan: Plan, request: Request, snapshot: Snapshot, scratch: Path) -> Kept:
    """Add the plan's batch to the class's log. A dry run adds it only in memory."""
    if (batch := plan.batch) is None:
        return Kept(plan)
    registry, options = snapshot.registry, request.options
    examples = registry.examples(plan.name, snapshot.release) if snapshot.release else None
    log = examples.read() if examples else ExampleSet(plan.name)
    forced = _last_refused(log) if options.force and not (batch.examples or log.pending) else []
    if examples is None or options.dry_run:
        log = log.with_batch(forced or batch.new_to(log))
    else:
        if forced:
            examples.restore(forced[0].batch)
        examples.add_batch(batch.new_to, batch.contents, request.started)
        log = examples.read()

    given = {one.photo for one in batch.examples}
    waiting = [one for one in log.pending if one.photo in given] or log.pending
    own = waiting[-1] if waiting else None
    files = ExampleFiles(registry.example_store, batch.contents, Path(mkdtemp(dir=scratch)))
    kept = Kept(plan, log, files, own.batch if own else None)
    if options.replace and own and given:
        others = {one.version for one in log.history if one.kind != "unlabelled"} - {own.version}
        kept = replace(kept, left_out=frozenset(others))
    elif not (options.replace or options.force):
        kept = replace(
            kept, earlier=frozenset(o.batch for o in log.pending if o.batch != kept.batch)
        )
    if plan.recipe.head != "anomaly" and all(one.kind == "negative" for one in kept.used):
        raise ParameterError(f"{plan.name!r} has no positive example", code="empty_class")
    return kept


@contextmanager
def unless_forgotten(kept: Sequence[Kept], request: Request, snapshot: Snapshot) -> Iterator[None]:
    """Raise, and so discard the block's work, if any of these examples is forgotten meanwhile."""

    def check() -> None:
        for one in kept if snapshot.release else ():
            examples = snapshot.registry.examples(one.plan.name)
            if one.log and examples.has_forgotten([*one.used, *one.log.accepted], request.started):
                finish_forgetting(snapshot.registry)  # This run has cached their features again.
                raise forgotten_meanwhile(one.plan.name)

    try:
        yield
    except DamagedError:
        check()
        raise
    check()


def _last_refused(log: ExampleSet) -> list[Example]:
    refused = [one for one in log.listed if one.state == "refused"]
    return [one for one in refused if one.batch == refused[-1].batch]
