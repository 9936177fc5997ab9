"""`learn` from end to end: a dataset in; class files or one new release out, with a report."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from everseg_cascade.classes.claims import Member
from everseg_cascade.classes.classfile import ClassFile, write_class
from everseg_cascade.classes.names import DEFAULT_LAYER, check_name, name_key
from everseg_cascade.networks.engine import Engine
from everseg_cascade.networks.hardware import Hardware
from everseg_datasets import Dataset
from everseg_registry.blobs import digest_of
from everseg_registry.draft import Draft
from everseg_registry.learn_report import Disturbance, LearnedClass, Learning
from everseg_registry.loader import Loader
from everseg_registry.registry import Addition, Registry
from everseg_registry.release import Release
from everseg_training.features import cached_engine
from everseg_training.feedback.advice import advise, suspects, warn_of_disturbance
from everseg_training.feedback.disturbance import estimate_disturbance
from everseg_training.feedback.layers import Placement, place_classes
from everseg_training.learning import Progress, learn_classes, write_classes
from everseg_training.networks.prepare import prepare_backbone
from everseg_training.progress import say
from everseg_training.training_set import Learned, Recipe


@dataclass(frozen=True)
class Destination:
    """Where learned classes go."""

    registry: Registry
    """It need not exist where `out` or `dry_run` is set; then the default backbone is used."""
    layer: str | None = None
    replace: bool = False
    note: str = ""
    out: Path | None = None
    """Write class files here, and publish nothing."""
    dry_run: bool = False


def teach(
    dataset: Dataset,
    recipe: Recipe,
    destination: Destination,
    hardware: Hardware,
    progress: Progress | None = None,
) -> Learning:
    registry = destination.registry
    live = registry.release() if registry.exists() else None
    names = dataset.select(recipe.classes)
    _refuse_early(names, destination, live)
    placements = _placements(dataset, names, destination.layer, live)
    engine = cached_engine(
        prepare_backbone() if live is None else registry.backbone(live), hardware
    )
    learned = [
        replace(one, card=one.card.model_copy(update={"layer": placements[one.card.name].layer}))
        for one in learn_classes(dataset, engine, recipe, progress)
    ]
    files = [write_class(one.card, one.tensors) for one in learned]
    warnings = [*dataset.warnings, *([] if live is None else _lost_masks(registry, live, learned))]
    takes_from = {} if live is None else _disturbance(registry, live, engine, files)
    number, paths = _deliver(learned, files, destination)
    classes = [
        _report(one, data, path, placements[one.card.name], takes_from.get(one.card.name, []))
        for one, data, path in zip(learned, files, paths, strict=True)
    ]
    return Learning(release=number, classes=classes, warnings=warnings)


def _refuse_early(names: Sequence[str], destination: Destination, live: Release | None) -> None:
    """Raise now what would otherwise be raised only after the training."""
    if destination.dry_run:
        return
    if destination.out is not None:
        destination.out.mkdir(parents=True, exist_ok=True)
    elif live is not None and not destination.replace:
        draft = Draft(live)
        for name in names:
            draft.check_new(name)


def _placements(
    dataset: Dataset, names: Sequence[str], asked: str | None, live: Release | None
) -> dict[str, Placement]:
    """The layer asked for, in the registry's spelling; else a known class stays where it is."""
    registered = {} if live is None else {name_key(c.name): c.layer for c in live.classes}
    if asked is not None:
        spellings = {name_key(layer): layer for layer in [*registered.values(), DEFAULT_LAYER]}
        asked = spellings.get(name_key(asked), check_name(asked))
    wanted = {name: asked or registered.get(name_key(name), DEFAULT_LAYER) for name in names}
    return place_classes(dataset, wanted, registered)


def _lost_masks(registry: Registry, live: Release, learned: Sequence[Learned]) -> list[str]:
    tag_only = {name_key(one.card.name) for one in learned if one.card.head_kind is None}
    return [
        f"{entry.name!r} has masks in release {live.number}, and its replacement only tags"
        for entry in live.classes
        if name_key(entry.name) in tag_only and registry.class_file(live, entry).card.head_kind
    ]


def _disturbance(
    registry: Registry, live: Release, engine: Engine, files: Sequence[bytes]
) -> dict[str, list[Disturbance]]:
    members = []
    for unused_id, data in enumerate(files, len(live.issued) + 1):
        file = ClassFile.from_bytes(data, engine.network, engine.identity)
        card = file.card
        members.append(
            Member(card.name, unused_id, card.layer, digest_of(data), file, file.router())
        )
    takes_from = estimate_disturbance(Loader(registry, engine).load(live), members)
    for name, losers in takes_from.items():
        if losers:
            say(warn_of_disturbance(name, losers))
    return takes_from


def _deliver(
    learned: Sequence[Learned], files: Sequence[bytes], destination: Destination
) -> tuple[int | None, Sequence[Path | None]]:
    """The release that was published, and where each class file now is."""
    if destination.dry_run:
        return None, [None] * len(files)
    if destination.out is not None:
        return None, write_classes(learned, destination.out)
    registry = destination.registry
    additions = [Addition(data, one.card.layer) for one, data in zip(learned, files, strict=True)]
    published = registry.register(additions, replace=destination.replace, note=destination.note)
    return published.release.number, [registry.blobs.path(digest_of(data)) for data in files]


def _report(
    learned: Learned,
    data: bytes,
    path: Path | None,
    placement: Placement,
    takes_from: list[Disturbance],
) -> LearnedClass:
    card = learned.card
    # Relative to what the images share, since an unpacked zip's folder means nothing to the user.
    root = os.path.commonpath([image.absolute().parent for image in learned.fits] or [Path("/")])
    doubted = [image.absolute().relative_to(root).as_posix() for image in suspects(learned)]
    return LearnedClass(
        name=card.name,
        file=path,
        digest=digest_of(data),
        layer=card.layer,
        images=card.images,
        negatives=card.negatives,
        tag_only=card.head_kind is None,
        quality=card.quality,
        suspects=doubted,
        takes_from=takes_from,
        advice=advise(card, placement, doubted),
    )
