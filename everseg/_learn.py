"""Learning classes in this process."""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Unpack

from everseg._files import check_writable, writing
from everseg._keywords import LearnKeywords, keywords_of
from everseg._locations import Paths, listed_paths, locate
from everseg_cascade.networks.hardware import Hardware
from everseg_core.errors import ParameterError
from everseg_registry.jobs.uploads import ANSWER_ROLES
from everseg_registry.learn_options import LearnOptions
from everseg_registry.learn_report import ClassReport, Learning
from everseg_registry.registry import Registry
from everseg_registry.scratch import scratch_folder
from everseg_registry.snapshot import Snapshot
from everseg_registry.stores import open_store
from everseg_training.creation import create_registry
from everseg_training.inputs import Request, answers_of, open_datasets
from everseg_training.pipeline import run
from everseg_training.pipeline.plan import published_names
from everseg_training.pipeline.publish import class_path
from everseg_training.progress import heartbeat


@keywords_of(LearnOptions)
def learn(
    dataset: Paths = (),
    *,
    registry: str | os.PathLike[str] | None = None,
    positives: Paths | None = None,
    negatives: Paths | None = None,
    good: Paths | None = None,
    out: str | os.PathLike[str] | None = None,
    device: str = "auto",
    precision: str = "auto",
    **keywords: Unpack[LearnKeywords],
) -> Learning:
    """Learn `classes` (default: all) from labelled folders, zips or annotation files.

    Publishes one release, creating an empty registry first if there is none. With `out`, writes
    class files there instead. The arguments are the options of `everseg learn`.
    """
    options, started = LearnOptions.among(keywords), datetime.now(UTC)
    hardware, location = Hardware.checked(device, precision), locate(registry)
    dry_run = options.dry_run
    if options.method == "kbk" and out is not None:
        raise ParameterError("a KBK tagger has no class files or layers: drop --out")
    paths = [Path(path) for path in listed_paths(dataset)]
    folders = zip(ANSWER_ROLES, (positives, negatives, good), strict=True)
    given = [(role, Path(path)) for role, some in folders for path in listed_paths(some or ())]
    options = options.for_inputs([*["dataset"] * len(paths), *dict(given)])
    folder, publishes = None if out is None or dry_run else Path(out), out is None and not dry_run
    # To the pipeline, writing class files is a dry run.
    options = options.model_copy(update={"dry_run": not publishes})
    opened = Registry(open_store(location))
    snapshot = Snapshot.newest(opened)  # Pinned before the datasets are read, which takes time.
    with (
        heartbeat("learning"),
        open_datasets(paths, options) as datasets,
        scratch_folder() as scratch,
    ):
        names = published_names(datasets, options, snapshot.release)
        files = {name: class_path(folder, name) for name in names} if folder else {}
        for file in files.values():
            check_writable(file)
        answers = answers_of(given, scratch, options)
        if publishes:
            create_registry(location, exist_ok=True)
        snapshot = snapshot if snapshot.release else Snapshot.newest(opened)
        request = Request(options, datasets, answers, started)
        learning = run.learn(request, snapshot, hardware, scratch)
        for name, file in files.items():
            with writing(file) as draft:
                draft.write_bytes(class_path(scratch, name).read_bytes())
    if dry_run or options.method == "kbk" or (learning.refused and not files):
        return learning

    def located(learned: ClassReport) -> ClassReport:
        file = files[learned.name] if files else opened.blobs.path(learned.digest)
        return learned.model_copy(update={"file": file})

    return learning.model_copy(update={"classes": list(map(located, learning.classes))})
