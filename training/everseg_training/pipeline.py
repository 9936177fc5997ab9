"""`learn`, up to publishing: a dataset in; files and a report out."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from everseg_cascade.classes.names import DEFAULT_LAYER
from everseg_cascade.networks.engine import Engine
from everseg_cascade.networks.hardware import Hardware
from everseg_datasets import Dataset
from everseg_registry.blobs import digest_of
from everseg_registry.draft import Draft
from everseg_registry.learn_report import Disturbance, LearnedClass, Learning
from everseg_registry.loader import Loader
from everseg_registry.registry import Registry
from everseg_registry.release import Release
from everseg_registry.trained import Trained
from everseg_training.cascades import member_of
from everseg_training.features import cached_engine
from everseg_training.feedback.advice import advise, suspects, warn_of_disturbance
from everseg_training.feedback.disturbance import estimate_disturbance
from everseg_training.feedback.layers import Placement, place_classes
from everseg_training.learners.classes import Progress, learn_classes, write_classes
from everseg_training.networks.prepare import prepare_backbone
from everseg_training.progress import say
from everseg_training.training_set import Learned, Recipe


def train(
    dataset: Dataset,
    recipe: Recipe,
    registry: Registry,
    hardware: Hardware,
    folder: Path,
    progress: Progress | None = None,
) -> Trained:
    """Write what is learned into `folder`. It changes no registry: `Trained.publish` does.

    Where the registry does not exist, the default backbone is used.
    """
    newest = registry.release() if registry.exists() else None
    if newest is not None and not recipe.dry_run:
        newest.require_newest(recipe.if_release)
    backbone = prepare_backbone() if newest is None else registry.backbone(newest)
    engine = cached_engine(backbone, hardware)
    if recipe.method == "kbk":
        from everseg_training.learners.kbk.learning import train_tagger  # imports torch

        return train_tagger(dataset, recipe, registry, newest, engine, folder)

    names = dataset.select(recipe.classes)
    draft = None if newest is None else registry.draft(newest)
    if draft is not None and not (recipe.replace or recipe.dry_run):
        for name in names:
            draft.check_new(name)  # now, and not only after the training
    placements = _placements(dataset, names, recipe.layer, draft)
    learned = [
        replace(one, card=one.card.model_copy(update={"layer": placements[one.card.name].layer}))
        for one in learn_classes(dataset, engine, recipe, progress)
    ]
    files = write_classes(learned, folder)
    warnings = list(dataset.warnings)
    takes_from: Mapping[str, list[Disturbance]] = {}
    if newest is not None:
        warnings += _lost_masks(registry, newest, learned)
        takes_from = _disturbance(registry, newest, engine, learned, files)
    classes = [
        _report(one, file, placements[one.card.name], takes_from.get(one.card.name, []))
        for one, file in zip(learned, files, strict=True)
    ]
    return Trained(
        learning=Learning(release=None, classes=classes, warnings=warnings),
        after=0 if newest is None else newest.number,
        stay=tuple(n for n, place in placements.items() if not (recipe.layer or place.apart_from)),
        files=tuple(files),
    )


def _placements(
    dataset: Dataset, names: Sequence[str], asked: str | None, draft: Draft | None
) -> dict[str, Placement]:
    if draft is None:
        return place_classes(dataset, dict.fromkeys(names, asked or DEFAULT_LAYER), {})
    holders = {name: draft.base.holder_of(name) for name in dataset.classes}
    registered = {name: entry.layer for name, entry in holders.items() if entry is not None}
    return place_classes(dataset, {n: draft.layer_for(n, asked) for n in names}, registered)


def _lost_masks(registry: Registry, newest: Release, learned: Sequence[Learned]) -> list[str]:
    replaced = [newest.holder_of(one.card.name) for one in learned if one.card.head_kind is None]
    return [
        f"{entry.name!r} has masks in release {newest.number}, and its replacement only tags"
        for entry in replaced
        if entry is not None and registry.class_file(newest, entry).card.head_kind
    ]


def _disturbance(
    registry: Registry,
    newest: Release,
    engine: Engine,
    learned: Sequence[Learned],
    files: Sequence[Path],
) -> Mapping[str, list[Disturbance]]:
    draft = registry.draft(newest)
    members = [
        member_of(file.read_bytes(), draft.reserve(one.card.name), engine, one.card.layer)
        for one, file in zip(learned, files, strict=True)
    ]
    takes_from = estimate_disturbance(Loader(registry, lambda _: engine).load(newest), members)
    for name, losers in takes_from.items():
        if losers:
            say(warn_of_disturbance(name, losers))
    return takes_from


def _report(
    learned: Learned, file: Path, placement: Placement, takes_from: list[Disturbance]
) -> LearnedClass:
    card = learned.card
    # Relative to what the images share, since an unpacked zip's folder means nothing to the user.
    root = os.path.commonpath([image.absolute().parent for image in learned.fits] or [Path("/")])
    doubted = [image.absolute().relative_to(root).as_posix() for image in suspects(learned)]
    return LearnedClass(
        name=card.name,
        file=None,
        digest=digest_of(file),
        layer=card.layer,
        images=card.images,
        negatives=card.negatives,
        tag_only=card.head_kind is None,
        quality=card.quality,
        suspects=doubted,
        takes_from=takes_from,
        advice=advise(card, placement, doubted),
    )
