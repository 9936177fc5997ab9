"""Learning classes in this process."""

import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from everseg._locations import locate
from everseg_cascade.errors import ParameterError
from everseg_cascade.networks.hardware import Hardware
from everseg_datasets import list_images, open_dataset
from everseg_registry.learn_options import LearnOptions
from everseg_registry.learn_report import Learning
from everseg_registry.registry import Registry
from everseg_registry.stores import open_store
from everseg_training.creation import create_registry
from everseg_training.pipeline import train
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
    if_release: int | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> Learning:
    """Learn `classes` (default: all) from a labelled folder, zip or annotation file.

    Publishes one release, creating an empty registry first if there is none. With `out`, writes
    class files there instead. The arguments are the options of `everseg learn`.
    """
    options = LearnOptions.among(locals())
    hardware, location = Hardware.checked(device, precision), locate(registry)
    if options.method == "kbk" and out is not None:
        raise ParameterError("a KBK tagger has no class files or layers: drop --out")
    keeps_files, publishes = out is not None and not dry_run, out is None and not dry_run
    # To the pipeline, writing class files is a dry run.
    recipe = Recipe(
        **dict(options, dry_run=not publishes),
        negatives=() if negatives is None else tuple(list_images(Path(negatives))),
    )
    with (
        open_dataset(Path(dataset), split=split, names=recipe.classes, skip_bad=skip_bad) as data,
        TemporaryDirectory(prefix="everseg-") as scratch,
    ):
        data.select(recipe.classes)
        folder = Path(out if out is not None and keeps_files else scratch)
        folder.mkdir(parents=True, exist_ok=True)
        if publishes:
            create_registry(location, exist_ok=True)
        opened = Registry(open_store(location))
        trained = train(data, recipe, opened, hardware, folder)
        learning = trained.stored(opened, recipe).publish(opened, recipe)
    if dry_run or trained.tagger is not None:
        return learning
    files = (
        trained.files if keeps_files else [opened.blobs.path(c.digest) for c in learning.classes]
    )
    located = zip(learning.classes, files, strict=True)
    with_files = [learned.model_copy(update={"file": file}) for learned, file in located]
    return learning.model_copy(update={"classes": with_files})
