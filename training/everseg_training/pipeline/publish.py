"""Publishing what passed, as one release: for the command and for a job alike."""

from everseg_cascade.classes.classfile import ClassFile
from everseg_cascade.errors import ConflictError
from everseg_registry.draft import Draft
from everseg_registry.examples.edits import forgotten_meanwhile
from everseg_registry.learn_options import LearnOptions
from everseg_registry.learn_report import LearnedClass, Learning
from everseg_registry.registry import Addition, Registry
from everseg_registry.release import Release
from everseg_registry.trained import TaggerStep, Trained
from everseg_training.evaluation.scores import Scores


def stored(trained: Trained, registry: Registry, options: LearnOptions) -> Trained:
    """The same, with all that it needs in the registry, so that anyone can publish it."""
    for file in () if options.dry_run or trained.learning.refused else trained.files:
        registry.blobs.put(file)
    return trained.model_copy(update={"files": ()})


def publish(
    trained: Trained, registry: Registry, options: LearnOptions, job: str | None = None
) -> Learning:
    """If an earlier try at the `job` made the release, it is found, and not repeated."""
    learning = trained.learning
    for name, entries in {} if options.dry_run else trained.set_aside.items():
        registry.examples(name).set_aside(entries)
    if options.dry_run or learning.refused:
        return learning
    found: list[Release] = []

    def edit(draft: Draft) -> None:
        # Whoever publishes first takes the number after `base`, and the other looks again.
        since = range(trained.after + 1, draft.base.number + 1) if job else ()
        found.extend(r for r in map(registry.release, since) if r.job == job)
        if found:
            return
        draft.base.require_newest(options.if_release)
        draft.job = job
        if trained.tagger is not None:
            _set_tagger(draft, trained.tagger)
        else:
            _add_classes(draft, trained, registry, options)

    published = registry.publish(edit, options.note).release
    release = found[0] if found else published
    classes = [one if trained.tagger else _as_in(release, one) for one in learning.classes]
    return learning.model_copy(update={"release": release.number, "classes": classes})


def _add_classes(draft: Draft, trained: Trained, registry: Registry, options: LearnOptions) -> None:
    then, now, additions = registry.release(trained.after), draft.base, []
    for learned in trained.learning.classes:
        name, data = learned.name, registry.blobs.path(learned.digest).read_bytes()
        if then.holder_of(name) and not now.holder_of(name):
            raise _meanwhile(name, "was removed")
        if options.add:
            file = ClassFile.from_bytes(data, now.backbone.network, now.backbone.identity)
            if _is_overtaken(file, then, now, registry, options):
                continue
        layer = draft.layer_for(name, None if name in trained.stay else learned.layer)
        additions.append(Addition(data, layer))
    registry.adding(now, additions, replace=options.replace or options.add)(draft)


def _is_overtaken(
    new: ClassFile, then: Release, now: Release, registry: Registry, options: LearnOptions
) -> bool:
    """Whether a run that began later has published these examples and more.

    It refuses what would undo someone's work, or would go live without having met the gate.
    """
    name = new.card.name
    kept, before = (registry.examples(name, release).read() for release in (now, then))
    if (ours := kept.selection_of(new.card)) is None:
        raise forgotten_meanwhile(name)
    was, entry = then.holder_of(name), now.holder_of(name)
    if (was and was.digest, before.live) == (entry and entry.digest, kept.live):
        return False
    live = registry.class_file(now, entry) if entry else None
    theirs = kept.selection_of(live.card) if live else None
    if live is None or theirs is None or not before.newest <= theirs.through == kept.newest:
        raise _meanwhile(name, "was replaced or rolled back")
    earlier, later = sorted([ours, theirs], key=lambda selection: selection.through)
    set_aside_since = {entry for entry in later.without if entry in earlier}
    taken_back_since = {entry for entry in earlier.without if entry in later}
    if theirs.through > ours.through and not (set_aside_since or taken_back_since):
        return True
    scores = [Scores.load(file.read("scores.")) for file in (new, live)]
    is_worse = not options.force and scores[0].is_worse_than(scores[1])
    if is_worse or theirs.through > ours.through or taken_back_since:
        raise _meanwhile(name, "got another version")
    return False


def _meanwhile(name: str, what: str) -> ConflictError:
    message = f"nothing was published: {name!r} {what} while it was being learned"
    return ConflictError(message, code="class_changed")


def _set_tagger(draft: Draft, step: TaggerStep) -> None:
    if draft.artifacts.taggers.get(step.kind) != step.continues:
        raise ConflictError(
            f"release {draft.base.number} has another {step.kind.upper()} tagger than the one "
            "that this step continued, so nothing was published; run it again",
            code=f"{step.kind}_changed",
        )
    draft.set_tagger(step.kind, step.digest, step.change)


def _as_in(release: Release, learned: LearnedClass) -> LearnedClass:
    """It may have been renamed, moved or given a confidence by hand while it was training."""
    if (entry := release.holder_of(learned.name)) is None:
        return learned
    took = entry.min_confidence if entry.min_confidence == learned.min_confidence else None
    return learned.model_copy(
        update={"name": entry.name, "layer": entry.layer, "min_confidence": took}
    )
