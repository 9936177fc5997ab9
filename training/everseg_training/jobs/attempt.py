"""One worker's try at one job: train in a child process, store the classes, publish once."""

import errno
import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from everseg_cascade.networks.hardware import Hardware
from everseg_core.errors import Error
from everseg_registry.errors import DiskFullError, StorageError, is_disk_full
from everseg_registry.jobs.job import JobState
from everseg_registry.jobs.previews import Previews
from everseg_registry.jobs.queue import JobQueue, JobStep
from everseg_registry.pending import PendingRelease
from everseg_registry.registry import Registry
from everseg_registry.scratch import scratch_folder
from everseg_training.jobs.limits import JobLimits
from everseg_training.jobs.messages import (
    DATASET,
    OUTCOME,
    TASK,
    TrainingRequest,
    TrainingResult,
    read_progress,
)
from everseg_training.pipeline.publish import publish, stored

logger = logging.getLogger(__name__)

T = TypeVar("T")

HEARTBEAT_SECONDS = 1

_TRAINING_SHARE = 0.95


class Attempt:
    def __init__(
        self,
        registry: Registry,
        step: JobStep,
        hardware: Hardware,
        limits: JobLimits,
        stop: threading.Event,
    ) -> None:
        """`step` is the log entry with which this worker claimed the job."""
        self._registry, self._queue = registry, JobQueue(registry)
        self._step, self._hardware, self._stop = step, hardware, stop
        self._job, self._limits = step.job, limits
        self._progress = step.job.progress
        self._over = threading.Event()
        self._superseded: JobStep | None = None

    def run(self) -> None:
        heartbeat = threading.Thread(target=self._beat, daemon=True)
        heartbeat.start()
        try:
            if trained := self._step.trained or self._train():
                job = self._job
                result = self._retrying(
                    lambda: publish(trained, self._registry, job.options, job.id)
                )
                self._advance(
                    state=JobState.DONE, progress=1, release=result.release, result=result
                )
        except (Error, OSError) as error:
            if is_disk_full(error):
                self._advance(**disk_full(error))
            elif isinstance(error, Error) and not isinstance(error, StorageError):
                self._advance(state=JobState.FAILED, error=str(error), code=error.code)
            else:
                raise
        finally:
            self._over.set()
            heartbeat.join()

    def _train(self) -> PendingRelease | None:
        """Train. None if the job only inspects, was cancelled or taken over, or will rerun."""
        with scratch_folder() as folder:
            outcome = self._run_child(folder)
            if outcome is None:
                # An orderly stop does not count as an attempt.
                attempts = self._job.attempts - self._stop.is_set()
                self._advance(state=JobState.QUEUED, progress=0, attempts=attempts)
                return None
            if outcome.inspection is not None:
                self._advance(state=JobState.DONE, progress=1, inspection=outcome.inspection)
                return None
            if (made := outcome.trained) is None:
                raise Error(str(outcome.error), code=outcome.code)
            if self._job.preview:
                self._retrying(lambda: Previews(self._registry).hold(self._job.id, made))
            trained = self._retrying(lambda: stored(made, self._registry, self._job.options))
        return trained if self._advance(trained=trained, progress=_TRAINING_SHARE) else None

    def _run_child(self, scratch: Path) -> TrainingResult | None:
        task = TrainingRequest(
            registry=self._registry.store.location,
            options=self._job.options,
            hardware=self._hardware,
            uploads=self._job.uploads,
            inspect=self._job.inspect,
            started=self._job.created,
        )
        (scratch / TASK).write_bytes(task.model_dump_json().encode())
        with (scratch / DATASET).open("wb") as file:
            self._queue.read_upload(self._job.id, file)
        command = [sys.executable, "-P", "-m", "everseg_training.jobs.child"]
        with (scratch / "log").open("w+b") as log:
            with subprocess.Popen(
                [*command, str(scratch), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | {"TMPDIR": str(scratch)},
                start_new_session=True,  # so that Ctrl-C reaches only the worker
            ) as child:
                try:
                    if not self._watch(child, scratch):
                        return None
                finally:
                    child.kill()
            if child.returncode == errno.ENOSPC:
                raise OSError(
                    errno.ENOSPC, "the worker's temporary folder, or the registry, has no room"
                )
            outcome = None
            with suppress(FileNotFoundError):
                outcome = TrainingResult.model_validate_json((scratch / OUTCOME).read_bytes())
            if outcome is None or outcome.code == "internal":
                log.seek(0)
                tail = log.read()[-4000:].decode(errors="replace")
                fields = {"job": self._job.id, "status": child.returncode, "output": tail}
                logger.error("training crashed", extra=fields)
        return outcome

    def _watch(self, child: subprocess.Popen[bytes], scratch: Path) -> bool:
        """Wait for the child to end. Returns False if the worker stops or loses the job first."""
        started = time.monotonic()
        while child.poll() is None:
            if self._stop.wait(0.05) or self._superseded is self._step:
                return False
            self._limits.check(child.pid, started)
            self._progress = _TRAINING_SHARE * read_progress(scratch)
        return True

    def _advance(self, **changes: Any) -> bool:
        """Update the job. Returns False if it no longer belongs to this worker."""
        step = self._retrying(lambda: self._queue.advance(self._step, **changes))
        if step is not None:
            self._step, self._progress = step, step.job.progress
            if step.job.state is not JobState.RUNNING:
                fields = step.job.model_dump(include={"release", "error"}, exclude_none=True)
                logger.info("job is %s", step.job.state, extra={"job": self._job.id, **fields})
        return step is not None

    def _retrying(self, call: Callable[[], T]) -> T:
        """Retry `call` until the store is back, so that an outage does not waste the training."""
        while True:
            try:
                return call()
            except DiskFullError:
                raise
            except StorageError as error:
                logger.warning("waiting for storage: %s", error, extra={"job": self._job.id})
                if self._stop.wait(HEARTBEAT_SECONDS):
                    raise

    def _beat(self) -> None:
        while not self._over.wait(HEARTBEAT_SECONDS):
            step = self._step
            with suppress(StorageError):
                if self._queue.is_current(step):
                    self._queue.beat(step, self._progress)
                else:
                    self._superseded = step


def disk_full(error: Exception) -> dict[str, Any]:
    """The changes that fail a job because the disk is full."""
    cause = error.strerror if isinstance(error, OSError) else error
    return {
        "state": JobState.FAILED,
        "error": f"the disk is full: {cause}",
        "code": DiskFullError.code,
    }
