"""Predicting what a rollback or a class file would change, without publishing it."""

from pydantic import ConfigDict

from everseg_core.base_model import ImmutableModel
from everseg_registry.draft import Draft
from everseg_registry.registry import Addition, Registry
from everseg_registry.release import ClassEntry, Release, ReleaseRef


class ClassForecast(ImmutableModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    before: ClassEntry | None
    after: ClassEntry | None
    """Null if the class would be removed."""
    set_aside: int
    """The number of labelled photos that would be set aside."""


class Forecast(ImmutableModel):
    classes: list[ClassForecast]
    """The classes that would change."""


def forecast_rollback(registry: Registry, to: ReleaseRef) -> Forecast:
    old = registry.release(to)
    draft = registry.draft(next(registry.history.readable(registry.latest())))
    draft.restore(old)
    return _forecast(registry, draft)


def forecast_replacement(registry: Registry, file: Addition) -> Forecast:
    draft = registry.draft()
    registry.adding(draft.base, [file], replace=True, store=False)(draft)
    return _forecast(registry, draft)


def _forecast(registry: Registry, draft: Draft) -> Forecast:
    now = draft.base
    update = {"classes": (*draft.classes.values(),), "ids": draft.ids, "examples": draft.examples}
    then = now.model_copy(update=update)

    def in_use(name: str, release: Release) -> set[tuple[str, int]]:
        examples = registry.examples(name, release).read().current
        return {(one.photo, one.version) for one in examples if one.kind != "unlabelled"}

    classes, entries = [], {entry.id: entry for entry in now.classes}
    for class_id, entry in sorted((draft.classes | entries).items()):
        before, after = entries.get(class_id), draft.classes.get(class_id)
        if before != after:
            set_aside = len(in_use(entry.name, now) - in_use(entry.name, then))
            classes.append(ClassForecast(before=before, after=after, set_aside=set_aside))
    return Forecast(classes=classes)
