"""Publishing what was learned as one release, for the command, a job and a preview alike."""

from collections.abc import Callable

from everseg_cascade.classes.classfile import ClassFile
from everseg_core.errors import ConflictError
from everseg_registry.draft import Draft
from everseg_registry.learn_options import LearnOptions
from everseg_registry.learn_report import ClassReport, Learning
from everseg_registry.pending import PendingRelease, TaggerStep
from everseg_registry.registry import Addition, Registry
from everseg_registry.release import Release

IsOvertaken = Callable[[ClassFile, Release, Release], bool]
"""Takes a new class file, the release it was learned on and the newest release. Returns whether the
file is now redundant, and raises if it must not be published."""


def publish_trained(
    trained: PendingRelease,
    registry: Registry,
    options: LearnOptions,
    job: str | None,
    read_file: Callable[[str], bytes],
    is_overtaken: IsOvertaken,
) -> Learning:
    """Publish `trained`, unless an earlier attempt at `job` did. `read_file` takes a digest."""
    learning = trained.learning
    found: list[Release] = []

    def add_classes(draft: Draft) -> None:
        then, now, additions = registry.release(trained.after), draft.base, []
        for learned in learning.classes:
            name = learned.name
            if then.holder_of(name) and not now.holder_of(name):
                raise changed_meanwhile(name, "was removed")
            data = read_file(learned.digest)
            if options.add or options.replace:
                file = ClassFile.from_bytes(data, now.backbone.network, now.backbone.identity)
                if is_overtaken(file, then, now):
                    continue
            layer = draft.layer_for(name, None if name in trained.stay else learned.layer)
            additions.append(Addition(data, layer))
        registry.adding(now, additions, replace=options.replace or options.add)(draft)

    def edit(draft: Draft) -> None:
        # If two attempts race, the loser runs this again and finds the winner's release.
        since = range(trained.after + 1, draft.base.number + 1) if job else ()
        found.extend(r for r in map(registry.release, since) if r.job == job)
        if found:
            return
        draft.base.require_newest(options.if_release)
        draft.job = job
        if trained.tagger is not None:
            _set_tagger(draft, trained.tagger)
        else:
            add_classes(draft)

    published = registry.publish(edit, options.note).release
    release = found[0] if found else published
    classes = [one if trained.tagger else _as_in(release, one) for one in learning.classes]
    return learning.model_copy(update={"release": release.number, "classes": classes})


def has_same_version(registry: Registry, name: str, then: Release, now: Release) -> bool:
    """Whether the class's file and accepted examples are the same in both releases."""
    was, entry = then.holder_of(name), now.holder_of(name)
    before, kept = (registry.examples(name, release).read() for release in (then, now))
    return (was and was.digest, before.live) == (entry and entry.digest, kept.live)


def changed_meanwhile(name: str, what: str) -> ConflictError:
    message = f"nothing was published: {name!r} {what} while it was being learned"
    return ConflictError(message, code="class_changed")


def _set_tagger(draft: Draft, step: TaggerStep) -> None:
    if draft.artifacts.taggers.get(step.kind) != step.continues:
        raise ConflictError(
            f"nothing was published: the {step.kind.upper()} tagger in release "
            f"{draft.base.number} is not the one that this step started from; run it again",
            code=f"{step.kind}_changed",
        )
    draft.set_tagger(step.kind, step.digest, step.change)


def _as_in(release: Release, learned: ClassReport) -> ClassReport:
    """Update a report with any new name, layer or `min_confidence` set during training."""
    if (entry := release.holder_of(learned.name)) is None:
        return learned
    took = entry.min_confidence if entry.min_confidence == learned.min_confidence else None
    return learned.model_copy(
        update={"name": entry.name, "layer": entry.layer, "min_confidence": took}
    )
