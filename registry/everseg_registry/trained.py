"""What a run of `learn` has made, and how that is published: by the command and by a job alike."""

from operator import methodcaller
from pathlib import Path

from pydantic import ValidationError

from everseg_cascade.base_model import ImmutableModel
from everseg_cascade.classes.card import Card
from everseg_cascade.errors import ConflictError
from everseg_registry.draft import ClassSettings, Draft
from everseg_registry.learn_options import LearnOptions
from everseg_registry.learn_report import LearnedClass, Learning
from everseg_registry.registry import Addition, Edit, Registry
from everseg_registry.release import Release


class TaggerStep(ImmutableModel):
    kind: str
    digest: str
    continues: str | None
    """The digest of the tagger that it was trained on from."""
    change: str


class ExamplesUsed(ImmutableModel):
    """What a version was learned from. Its card holds this, as the setting `examples`."""

    version: int
    digest: str
    afresh: int | None = None
    """The one batch, after a fresh start."""

    @classmethod
    def of(cls, card: Card) -> "ExamplesUsed | None":
        try:
            return cls.model_validate(card.settings.get("examples"))
        except ValidationError:
            return None


class Trained(ImmutableModel):
    learning: Learning
    """Its classes name their files by digest."""
    after: int
    """The newest release when training began. Any that publishes this is later."""
    stay: tuple[str, ...] = ()
    """The classes for which no layer was chosen. They stay wherever they are by then."""
    tagger: TaggerStep | None = None
    """If so, the classes are this tagger's, and have no files of their own."""
    examples: dict[str, ExamplesUsed] = {}
    """By class, with `add`."""
    files: tuple[Path, ...] = ()
    """Its blobs on this machine, until they are stored."""

    def stored(self, registry: Registry, options: LearnOptions) -> "Trained":
        """The same, with all that it needs in the registry, so that anyone can publish it."""
        for file in () if options.dry_run or self.learning.refused else self.files:
            registry.blobs.put(file)
        return self.model_copy(update={"files": ()})

    def publish(
        self, registry: Registry, options: LearnOptions, job: str | None = None
    ) -> Learning:
        """One release. If an earlier try at the `job` made it, it is found, and not repeated."""
        if options.dry_run or self.learning.refused:
            return self.learning
        change = self._tagger_edit if self.tagger else self._class_edit(registry, options)
        found: list[Release] = []

        def edit(draft: Draft) -> None:
            # Whoever publishes first takes the number after `base`, and the other looks again.
            since = range(self.after + 1, draft.base.number + 1) if job else ()
            found.extend(r for r in map(registry.release, since) if r.job == job)
            if not found:
                draft.base.require_newest(options.if_release)
                draft.job = job
                change(draft)

        published = registry.publish(edit, options.note).release
        release = found[0] if found else published
        for name, used in self.examples.items():
            registry.examples(name).change(methodcaller("accepting", used.version, used.afresh))
        classes = [self._as_published(learned, release) for learned in self.learning.classes]
        return self.learning.model_copy(update={"release": release.number, "classes": classes})

    def _class_edit(self, registry: Registry, options: LearnOptions) -> Edit:
        additions = {
            learned.name: Addition(
                registry.blobs.path(learned.digest).read_bytes(),
                None if learned.name in self.stay else learned.layer,
                stay=True,
            )
            for learned in self.learning.classes
        }

        def edit(draft: Draft) -> None:
            classes = [
                c for c in self.learning.classes if not self._is_overtaken(registry, draft.base, c)
            ]
            files = [additions[learned.name] for learned in classes]
            registry.adding(draft.base, files, replace=options.replace or options.add)(draft)
            for learned in classes:
                if learned.min_confidence is not None:
                    cut = ClassSettings(min_confidence=learned.min_confidence)
                    draft.set(draft.reserve(learned.name), cut)

        return edit

    def _is_overtaken(self, registry: Registry, newest: Release, learned: LearnedClass) -> bool:
        """Whether someone who began later has published a version from these examples and more."""
        if learned.name not in self.examples or not (live := newest.holder_of(learned.name)):
            return False
        then = registry.release(self.after).holder_of(learned.name)
        theirs = ExamplesUsed.of(registry.class_file(newest, live).card)
        is_new = then is None or then.digest != live.digest
        return (
            is_new and theirs is not None and theirs.version > self.examples[learned.name].version
        )

    def _tagger_edit(self, draft: Draft) -> None:
        assert self.tagger is not None
        kind = self.tagger.kind
        if draft.artifacts.taggers.get(kind) != self.tagger.continues:
            raise ConflictError(
                f"release {draft.base.number} has another {kind.upper()} tagger than the one that "
                "this step continued, so nothing was published; run it again",
                code=f"{kind}_changed",
            )
        draft.set_tagger(kind, self.tagger.digest, self.tagger.change)

    def _as_published(self, learned: LearnedClass, release: Release) -> LearnedClass:
        """It may have been renamed or moved while it was training."""
        if self.tagger or (entry := release.holder_of(learned.name)) is None:
            return learned
        return learned.model_copy(update={"name": entry.name, "layer": entry.layer})
