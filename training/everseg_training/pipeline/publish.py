"""Publishing the classes that passed the gate as one release, for the command and for jobs."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from everseg_cascade.classes.classfile import SUFFIX, ClassFile
from everseg_core.names import file_stem
from everseg_registry.examples.edits import forgotten_meanwhile
from everseg_registry.learn_options import LearnOptions
from everseg_registry.learn_report import Learning
from everseg_registry.pending import PendingRelease
from everseg_registry.publishing import changed_meanwhile, has_same_version, publish_trained
from everseg_registry.registry import Registry
from everseg_registry.release import Release
from everseg_registry.snapshot import Snapshot
from everseg_training.pipeline.gate import Decision
from everseg_training.pipeline.verdict import Version, decide


def class_path(folder: Path, name: str) -> Path:
    return folder / (file_stem(name) + SUFFIX)


def pending(
    decisions: Sequence[Decision],
    learning: Learning,
    options: LearnOptions,
    snapshot: Snapshot,
    folder: Path,
) -> PendingRelease:
    """The release to publish, with its class files written into `folder`."""
    plans = [one.kept.plan for one in decisions]
    files = [class_path(folder, plan.name) for plan in plans]
    for file, one in zip(files, decisions, strict=True):
        file.write_bytes(one.candidate.file)
    return PendingRelease(
        learning=learning,
        after=snapshot.number,
        stay=tuple(plan.name for plan in plans if not (options.layer or plan.placement.is_chosen)),
        set_aside={one.kept.plan.name: one.set_aside for one in decisions if one.set_aside},
        files=tuple(files),
    )


def stored(trained: PendingRelease, registry: Registry, options: LearnOptions) -> PendingRelease:
    """Copy the release's files into the registry, so that any worker can publish it."""
    for file in () if options.dry_run or trained.learning.refused else trained.files:
        registry.blobs.put(file)
    return trained.model_copy(update={"files": ()})


def publish(
    trained: PendingRelease, registry: Registry, options: LearnOptions, job: str | None = None
) -> Learning:
    """Publish the release. If an earlier attempt at `job` already did, that release is reused."""
    learning = trained.learning
    for name, entries in {} if options.dry_run else trained.set_aside.items():
        registry.examples(name).set_aside(entries)
    if options.dry_run or learning.refused:
        return learning
    return publish_trained(
        trained,
        registry,
        options,
        job,
        lambda digest: registry.blobs.path(digest).read_bytes(),
        partial(_is_overtaken, registry=registry, options=options),
    )


def _is_overtaken(
    new: ClassFile, then: Release, now: Release, registry: Registry, options: LearnOptions
) -> bool:
    """Whether a run that began later has published these examples and more.

    Raises if publishing would undo someone's work, or would bypass the gate.
    """
    name = new.card.name
    kept, before = (registry.examples(name, release).read() for release in (now, then))
    if not options.add:  # The file has no scores on the examples, so it cannot be gated again.
        if kept.accepted and not options.force and not has_same_version(registry, name, then, now):
            raise changed_meanwhile(name, "got another version")
        return False
    if (ours := kept.selection_of(new.card)) is None:
        raise forgotten_meanwhile(name)
    if has_same_version(registry, name, then, now):
        return False
    entry = now.holder_of(name)
    live = registry.class_file(now, entry) if entry else None
    theirs = kept.selection_of(live.card) if live else None
    if live is None or theirs is None or not before.newest <= theirs.through == kept.newest:
        raise changed_meanwhile(name, "was replaced or rolled back")
    earlier, later = sorted([ours, theirs], key=lambda selection: selection.through)
    set_aside_since = {entry for entry in later.without if entry in earlier}
    taken_back_since = {entry for entry in earlier.without if entry in later}
    if theirs.through > ours.through and not (set_aside_since or taken_back_since):
        return True
    added = [one for one in kept.under(ours) if one.version not in theirs]
    verdict = decide(Version.stored(live), Version.stored(new), added, force=options.force)
    if verdict.refuses or theirs.through > ours.through or taken_back_since:
        raise changed_meanwhile(name, "got another version")
    return False
