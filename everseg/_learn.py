"""Learning classes in this process."""

import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from everseg._locations import Paths, listed_paths, locate
from everseg_cascade.errors import ParameterError
from everseg_cascade.networks.hardware import Hardware
from everseg_registry.learn_options import LearnOptions
from everseg_registry.learn_report import Learning
from everseg_registry.registry import Registry
from everseg_registry.stores import open_store
from everseg_training.creation import create_registry
from everseg_training.inputs import answers_in, chosen_classes, open_datasets
from everseg_training.pipeline import train
from everseg_training.training_set import Recipe


def learn(
    dataset: Paths = (),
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
    add: bool = False,
    force: bool = False,
    quick: bool = False,
    masks_from_boxes: bool = False,
    format: str | None = None,
    positives: str | os.PathLike[str] | None = None,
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
    """Learn `classes` (default: all) from labelled folders, zips or annotation files.

    Publishes one release, creating an empty registry first if there is none. With `out`, writes
    class files there instead. The arguments are the options of `everseg learn`.
    """
    options = LearnOptions.among(locals())
    hardware, location = Hardware.checked(device, precision), locate(registry)
    if options.method == "kbk" and out is not None:
        raise ParameterError("a KBK tagger has no class files or layers: drop --out")
    paths = [Path(path) for path in listed_paths(dataset)]
    options.check_inputs(len(paths), has_positives=positives is not None)
    keeps_files, publishes = out is not None and not dry_run, out is None and not dry_run
    # To the pipeline, writing class files is a dry run.
    recipe = Recipe(
        **dict(options, dry_run=not publishes),
        negatives=answers_in(None if negatives is None else Path(negatives)),
        positives=answers_in(None if positives is None else Path(positives)),
    )
    with (
        open_datasets(paths, recipe) as data,
        TemporaryDirectory(prefix="everseg-") as scratch,
    ):
        chosen_classes(data, recipe)
        folder = Path(out if out is not None and keeps_files else scratch)
        folder.mkdir(parents=True, exist_ok=True)
        if publishes:
            create_registry(location, exist_ok=True)
        opened = Registry(open_store(location))
        trained = train(data, recipe, opened, hardware, folder)
        learning = trained.stored(opened, recipe).publish(opened, recipe)
    if dry_run or trained.tagger is not None or (learning.refused and not keeps_files):
        return learning
    files = (
        trained.files if keeps_files else [opened.blobs.path(c.digest) for c in learning.classes]
    )
    located = zip(learning.classes, files, strict=True)
    with_files = [learned.model_copy(update={"file": file}) for learned, file in located]
    return learning.model_copy(update={"classes": with_files})
