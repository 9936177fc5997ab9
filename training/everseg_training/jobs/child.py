"""The process that trains one job. It publishes nothing, so it is safe to kill."""

import errno
import os
import re
import shutil
import sys
import threading
import time
import traceback
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from everseg_core.atomic import atomic_write
from everseg_core.errors import Error
from everseg_registry.errors import StorageError, is_disk_full
from everseg_registry.jobs.uploads import UploadRole, unbundled
from everseg_registry.learn_report import Inspection
from everseg_registry.registry import Registry
from everseg_registry.snapshot import Snapshot
from everseg_training.jobs.messages import (
    DATASET,
    OUTCOME,
    TASK,
    TrainingRequest,
    TrainingResult,
    write_progress,
)


def main(scratch: Path, worker: int) -> None:
    threading.Thread(target=_die_with, args=(worker, scratch), daemon=True).start()
    try:
        task = TrainingRequest.model_validate_json((scratch / TASK).read_bytes())
        outcome = _inspect(task, scratch) if task.inspect else _train(task, scratch)
    except Exception as error:
        if is_disk_full(error):
            sys.exit(errno.ENOSPC)  # There may be no room for an outcome.
        if isinstance(error, StorageError | MemoryError):
            raise  # no outcome, so the job is tried again
        if isinstance(error, Error):
            outcome = TrainingResult(error=_relative_to(scratch, str(error)), code=error.code)
        else:
            traceback.print_exc()
            outcome = TrainingResult(
                error="internal error; the worker's log has more", code="internal"
            )
    with atomic_write(scratch / OUTCOME) as draft:
        draft.write_text(outcome.model_dump_json(), encoding="utf-8", errors="replace")


def _inspect(task: TrainingRequest, scratch: Path) -> TrainingResult:
    from everseg_training.inputs import open_datasets

    with open_datasets([scratch / DATASET], task.options, confined=True) as [dataset]:
        good = sum(not sample.present for sample in dataset.samples)
        inspection = Inspection(
            format=dataset.format,
            split=dataset.split,
            splits=list(dataset.splits),
            images=dataset.image_counts(),
            good_parts=dict.fromkeys(dataset.classes, good) if dataset.has_good_parts else {},
            tag_only=sorted(dataset.tag_only),
            warnings=[_relative_to(scratch, warning) for warning in dataset.warnings],
        )
    return TrainingResult(inspection=inspection)


def _train(task: TrainingRequest, scratch: Path) -> TrainingResult:
    from everseg_datasets.archive import unpack
    from everseg_training.inputs import Request, answers_of, open_datasets
    from everseg_training.pipeline.run import train

    uploads = unbundled(scratch / DATASET, task.uploads)
    answers: dict[UploadRole, Path] = {}
    for role, path in uploads:
        if role != "dataset":
            (scratch / role).mkdir()
            unpack(path, scratch / role)
            answers[role] = scratch / role
    paths = [path for role, path in uploads if role == "dataset"]
    with open_datasets(paths, task.options, confined=True) as datasets:
        given = answers_of([*answers.items()], scratch, task.options)
        request = Request(task.options, datasets, given, task.started)
        snapshot = Snapshot.newest(Registry.open(task.registry))
        progress = partial(write_progress, scratch)
        trained = train(request, snapshot, task.hardware, scratch, progress)
    warnings = [_relative_to(scratch, warning) for warning in trained.learning.warnings]
    learning = trained.learning.model_copy(update={"warnings": warnings})
    return TrainingResult(trained=trained.model_copy(update={"learning": learning}))


def _relative_to(scratch: Path, message: str) -> str:
    """Strip the scratch folder from a message's paths, and replace what UTF-8 cannot encode."""
    unpacked = re.escape(str(scratch)) + r"([/\\]everseg-\w+[/\\]files([/\\]unpacked)?)?[/\\]?"
    return re.sub(unpacked, "", message).encode(errors="replace").decode()


def _die_with(worker: int, scratch: Path) -> None:
    """Exit when the worker does. It polls: on Windows, a blocked pipe can hang DLL loading."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(worker)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
