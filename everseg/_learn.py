"""Learning classes in this process."""

import os
from collections.abc import Sequence
from pathlib import Path

from everseg._locations import locate
from everseg_cascade.errors import ParameterError
from everseg_cascade.networks.hardware import Hardware
from everseg_cascade.options import Options
from everseg_datasets import list_images, open_dataset
from everseg_registry.learn_report import Learning
from everseg_registry.registry import Registry
from everseg_registry.stores import open_store
from everseg_training.creation import create_registry
from everseg_training.learners.kbk.settings import KbkSettings
from everseg_training.pipeline import Destination, teach
from everseg_training.training_set import Recipe


def learn(
    dataset: str | os.PathLike[str],
    *,
    classes: Sequence[str] = (),
    registry: str | os.PathLike[str] | None = None,
    split: str | None = None,
    max_images: int | None = None,
    seed: int = 0,
    layer: str | None = None,
    negatives: str | os.PathLike[str] | None = None,
    replace: bool = False,
    out: str | os.PathLike[str] | None = None,
    method: str = "default",
    without: Sequence[str] = (),
    replay: int = 0,
    detail: str = "standard",
    skip_bad: bool = False,
    dry_run: bool = False,
    note: str = "",
    device: str = "auto",
    precision: str = "auto",
) -> Learning:
    """Learn `classes` (default: all) from a labelled folder, zip or annotation file.

    Publishes one release, creating an empty registry first if there is none. With `out`, writes
    class files there instead. The arguments are the options of `everseg learn`.
    """
    options = Options.checked(classes=classes, detail=detail)
    hardware = Hardware.checked(device, precision)
    recipe = Recipe(
        classes=options.classes,
        method=method,
        max_images=max_images,
        seed=seed,
        negatives=() if negatives is None else list_images(Path(negatives)),
        patches=options.patches,
    )
    kbk = KbkSettings.without(without, replay=replay, seed=seed)
    if method != "kbk" and (without or replay):
        raise ParameterError("--without and --replay are for --method kbk")
    if method == "kbk" and (out is not None or layer is not None):
        raise ParameterError("a KBK tagger has no class files or layers: drop --out and --layer")
    location = locate(registry)
    with open_dataset(
        Path(dataset), split=split, names=recipe.classes, skip_bad=skip_bad
    ) as labelled:
        labelled.select(recipe.classes)
        if out is None and not dry_run:
            create_registry(location, exist_ok=True)
        destination = Destination(
            Registry(open_store(location)),
            layer=layer,
            replace=replace,
            note=note,
            out=None if out is None else Path(out),
            dry_run=dry_run,
        )
        if method == "kbk":
            from everseg_training.learners.kbk.teaching import teach_kbk  # imports torch

            return teach_kbk(labelled, recipe, kbk, destination, hardware)
        return teach(labelled, recipe, destination, hardware)
