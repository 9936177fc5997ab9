"""`learn`, up to publishing: datasets in; files and a report out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from everseg_cascade.cascade import Cascade
from everseg_cascade.classes.card import Card
from everseg_cascade.classes.names import DEFAULT_LAYER, name_key
from everseg_cascade.networks.hardware import Hardware
from everseg_datasets import Dataset
from everseg_registry.draft import Draft
from everseg_registry.learn_report import Disturbance, Learning
from everseg_registry.loader import Loader
from everseg_registry.registry import Registry
from everseg_registry.release import ClassEntry, Release
from everseg_registry.trained import Trained
from everseg_training.blas import one_blas_thread
from everseg_training.boxes import masks_from_boxes
from everseg_training.cascades import member_of
from everseg_training.examples.growing import Growing, check_can_grow
from everseg_training.feedback.advice import warn_of_disturbance
from everseg_training.feedback.cut import answered_cut
from everseg_training.feedback.disturbance import estimate_disturbance
from everseg_training.feedback.layers import Placement, place_classes
from everseg_training.feedback.report import on_replacing, report_on
from everseg_training.inputs import chosen_classes
from everseg_training.learners.classes import Progress, learn_classes, write_classes
from everseg_training.networks.opening import Networks
from everseg_training.progress import say
from everseg_training.training_set import Learned, Recipe, TrainingSet, training_set_for


@one_blas_thread()
def train(
    datasets: Sequence[Dataset],
    recipe: Recipe,
    registry: Registry,
    hardware: Hardware,
    folder: Path,
    progress: Progress | None = None,
) -> Trained:
    """Write what is learned into `folder`. It publishes nothing: `Trained.publish` does.

    Where the registry does not exist, the default networks are used.
    """
    networks = Networks(registry, hardware)
    newest = networks.release
    if newest is not None and not recipe.dry_run:
        newest.require_newest(recipe.if_release)
    if recipe.method == "kbk":
        from everseg_training.learners.kbk.learning import train_tagger  # imports torch

        return train_tagger(datasets[0], recipe, registry, newest, networks.engine, folder)

    names = chosen_classes(datasets, recipe)
    if newest is not None:
        _check_names(names, recipe, registry, newest)
        if recipe.add:  # Adding to a class, in whatever letter case, does not rename it.
            live_names = {name_key(entry.name): entry.name for entry in newest.classes}
            names = [live_names.get(name_key(name), name) for name in names]
    if recipe.masks_from_boxes:
        datasets = [masks_from_boxes(d, _spelt(names, d), networks.refiner()) for d in datasets]
    warnings = [warning for dataset in datasets for warning in dataset.warnings]
    placements = _placements(
        datasets, names, recipe.layer, registry.draft(newest) if newest else None
    )
    legacy = newest is not None and newest.format < 2
    sets = [replace(training_set_for(name, datasets, recipe), legacy=legacy) for name in names]

    with TemporaryDirectory(prefix="everseg-") as scratch:
        growing = {
            given.name: Growing(given, recipe, registry, networks, Path(scratch, str(number)))
            for number, given in enumerate(sets if recipe.add else ())
        }
        for one in growing.values():
            one.judge()
        refused = any(one.is_refused for one in growing.values())
        if growing:  # What will not be published is learned only for its report.
            sets = [
                replace(g.training_set, quick=recipe.quick or refused) for g in growing.values()
            ]
        learned = learn_classes(sets, recipe.method, networks, progress)
        live = Loader(registry, lambda _: networks.engine).load(newest) if newest else None
        learned = [
            _completed(one, own, placements[own.name], growing.get(own.name), live, networks)
            for one, own in zip(learned, sets, strict=True)
        ]
        files = write_classes(learned, folder)
        takes_from = (
            {} if live is None else _disturbance(registry.draft(newest), live, learned, files)
        )
        classes = []
        for name, result, file in zip(names, learned, files, strict=True):
            report = report_on(result, file, placements[name], takes_from.get(name, []))
            if newest is not None and (entry := newest.holder_of(name)):
                card = registry.class_file(newest, entry).card
                has_examples = not legacy and bool(registry.examples(name).read().examples)
                warnings += on_replacing(
                    entry.name, card, result.card, has_examples=has_examples, recipe=recipe
                )
                report = report.model_copy(update={"before": card.quality})
                if _is_set_by_hand(entry, card):
                    report = report.model_copy(update={"min_confidence": None})
            if grown := growing.get(name):
                before = grown.judgement.before if grown.judgement else report.before
                report = report.model_copy(update={"growth": grown.report(file), "before": before})
            if refused:  # What a spoilt version needs is not what the class needs.
                report = report.model_copy(update={"advice": [], "min_confidence": None})
            classes.append(report)
    return Trained(
        learning=Learning(release=None, classes=classes, warnings=warnings, refused=refused),
        after=0 if newest is None else newest.number,
        stay=tuple(n for n, place in placements.items() if not (recipe.layer or place.apart_from)),
        examples={name: one.used for name, one in growing.items()},
        files=tuple(files),
    )


def _check_names(names: Sequence[str], recipe: Recipe, registry: Registry, newest: Release) -> None:
    """Now, and not only after the training."""
    draft = registry.draft(newest)
    for name in () if recipe.replace else names:
        if recipe.add:
            check_can_grow(name, registry, newest)
        elif not recipe.dry_run:
            draft.check_new(name)


def _spelt(names: Sequence[str], dataset: Dataset) -> list[str]:
    return [
        own for name in names if (own := dataset.spelling(name)) in dataset.image_counts() and own
    ]


def _placements(
    datasets: Sequence[Dataset], names: Sequence[str], asked: str | None, draft: Draft | None
) -> dict[str, Placement]:
    placements = {
        name: Placement(draft.layer_for(name, asked) if draft else asked or DEFAULT_LAYER)
        for name in names
    }
    for dataset in datasets:
        holders = {name: draft and draft.base.holder_of(name) for name in dataset.classes}
        registered = {name: entry.layer for name, entry in holders.items() if entry}
        ours = {own: name for name in names if (own := dataset.spelling(name))}
        wanted = {own: placements[name].layer for own, name in ours.items()}
        placed = place_classes(dataset, wanted, registered)
        placements |= {ours[own]: place for own, place in placed.items() if place.apart_from}
    return placements


def _completed(
    learned: Learned,
    training_set: TrainingSet,
    placement: Placement,
    growing: Growing | None,
    live: Cascade | None,
    networks: Networks,
) -> Learned:
    """With what its card says beyond the learner's part."""
    card = learned.card.model_copy(update={"layer": placement.layer})
    settings = dict(card.settings)
    if growing is not None:
        settings["examples"] = growing.used.model_dump()
    if growing is not None and live is not None and networks.release is not None:
        own = networks.release.ids.get(name_key(card.name))
        rivals = [m for m in live.members if m.layer == card.layer and m.has_head and m.id != own]
        if (
            cut := answered_cut(replace(learned, card=card), training_set, rivals, networks)
        ) is not None:
            settings["min_confidence"] = cut
    return replace(learned, card=card.model_copy(update={"settings": settings}))


def _is_set_by_hand(entry: ClassEntry, card: Card) -> bool:
    return entry.min_confidence not in (None, card.settings.get("min_confidence"))


def _disturbance(
    draft: Draft, live: Cascade, learned: Sequence[Learned], files: Sequence[Path]
) -> Mapping[str, list[Disturbance]]:
    members = [
        member_of(file.read_bytes(), draft.reserve(one.card.name), live.engine, one.card.layer)
        for one, file in zip(learned, files, strict=True)
    ]
    takes_from = estimate_disturbance(live, members)
    for name, losers in takes_from.items():
        if losers:
            say(warn_of_disturbance(name, losers))
    return takes_from
