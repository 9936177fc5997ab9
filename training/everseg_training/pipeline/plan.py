"""The plan: for each class its name, layer, recipe and examples. It only reads the registry."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from everseg_cascade.classes.card import Card
from everseg_cascade.classes.classfile import ClassFile
from everseg_cascade.networks.refiner import Refiner
from everseg_core.errors import ConflictError
from everseg_core.names import DEFAULT_LAYER, name_key
from everseg_core.options import PATCHES
from everseg_datasets import Dataset
from everseg_registry.draft import Draft
from everseg_registry.examples.states import ExampleSet
from everseg_registry.learn_options import LearnOptions
from everseg_registry.release import Release
from everseg_registry.snapshot import Snapshot
from everseg_training.boxes import masks_from_boxes
from everseg_training.feedback.layers import Placement, place_classes
from everseg_training.inputs import Request, chosen_classes
from everseg_training.pipeline.examples import ExampleBatch, batch_of
from everseg_training.training_set import ASKED, Recipe, TrainingSet, training_set_for


@dataclass(frozen=True)
class Plan:
    """What this run will do for one class."""

    name: str
    class_id: int
    """The class's existing or reserved id. 0 if there is no registry."""
    placement: Placement
    recipe: Recipe
    given: TrainingSet
    """The class's labels in this run's datasets and answers."""
    batch: ExampleBatch | None
    """`given` as examples to keep. None without `--add`."""
    live: ClassFile | None
    live_name: str
    """The live class's name, which differs from `name` after a rename."""
    warnings: Sequence[str]


def plan(request: Request, snapshot: Snapshot, refiner: Callable[[], Refiner]) -> list[Plan]:
    """Plan each class. Invalid requests are refused here, before anything is kept or trained."""
    options, registry, newest = request.options, snapshot.registry, snapshot.release
    if newest is not None and not options.dry_run:
        newest.require_newest(options.if_release)
    draft = registry.draft(newest) if newest else None
    names = published_names(request.datasets, options, newest)
    if draft is not None and not (options.add or options.replace or options.dry_run):
        for name in names:
            draft.check_new(name)
    datasets = request.datasets
    if options.masks_from_boxes:
        datasets = [masks_from_boxes(d, _spellings(names, d), refiner()) for d in datasets]
    placements = _placements(datasets, names, options.layer, draft)
    plans = []
    for name in names:
        entry = newest and newest.holder_of(name)
        live = registry.class_file(newest, entry) if newest and entry else None
        inherited = recipe_of(live.card) if live and options.add else Recipe()
        recipe = Recipe.asked(options, inherited)
        if (
            options.head in {None, "auto"}
            and recipe.method == "default"
            and _has_good_parts(name, request)
        ):
            recipe = recipe.model_copy(update={"head": "anomaly"})
        if recipe.head == "anomaly" and options.layer is None and live is None:
            placements[name] = Placement(
                draft.layer_for(name, name) if draft else name, is_own=True
            )
        given, batch = training_set_for(name, datasets, recipe, request.answers), None
        warnings = [warning for dataset in datasets for warning in dataset.warnings]
        if options.add:
            kept = snapshot.examples(name)
            if live and not options.replace:
                _check_has_examples(kept)
            is_first = options.replace or not kept.accepted
            batch = batch_of(given, datasets, request, registry.example_store, is_first=is_first)
            batch.new_to(kept)
            warnings += [*batch.warnings, *batch.warnings_on(kept)]
            warnings += _changes(name, inherited, recipe) if live else ()
        plans.append(
            Plan(
                name=name,
                class_id=draft.reserve(name) if draft else 0,
                placement=placements[name],
                recipe=recipe,
                given=given,
                batch=batch,
                live=live,
                live_name=entry.name if entry else name,
                warnings=warnings,
            )
        )
    return plans


def recipe_of(card: Card) -> Recipe:
    """The recipe that made a card. Before format 3, cards had no seed, and `patches` for detail."""
    settings = card.settings
    detail = next((name for name, n in PATCHES.items() if n == settings.get("patches")), "standard")
    asked = {key: settings[key] for key in ASKED if key in settings}
    if card.format < 3:
        asked = {"method": settings.get("method", "default"), "detail": detail}
    try:
        return Recipe.model_validate(asked)
    except ValidationError:
        return Recipe()


def published_names(
    datasets: Sequence[Dataset], options: LearnOptions, newest: Release | None
) -> list[str]:
    """The names to publish under. An existing class keeps its letter case, not the dataset's."""

    def spelled(name: str) -> str:
        live = newest.holder_of(name) if newest and (options.add or options.replace) else None
        return live.name if live and name_key(live.name) == name_key(name) else name

    return [spelled(name) for name in chosen_classes(datasets, options)]


def _has_good_parts(name: str, request: Request) -> bool:
    return any(dataset.has_good_parts and dataset.spelling(name) for dataset in request.datasets)


def _check_has_examples(kept: ExampleSet) -> None:
    """Refuse to add to a class without stored examples: it would forget its earlier photos."""
    if not kept.accepted:
        raise ConflictError(
            f"{kept.name!r} has a version but no kept examples, so there is nothing to add to. "
            "Give all its photos, old and new, with --add --replace to start keeping them",
            code="no_examples",
        )


def _changes(name: str, inherited: Recipe, recipe: Recipe) -> Iterator[str]:
    for key in ASKED:
        if (before := getattr(inherited, key)) != (now := getattr(recipe, key)):
            yield f"{name!r} is learned with {key} {now}, where its live version had {before}"


def _spellings(names: Sequence[str], dataset: Dataset) -> list[str]:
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
