"""Jobs in the store. Each has a numbered log of its steps.

uploads/<id>.zip           the dataset, until the job ends: this folder is the queue
jobs/<id>/00000001.json    a step; the highest is the job's state
jobs/<id>/pulse.json       rewritten by the job's worker, to show that it lives
"""

import re
import secrets
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, BinaryIO

from cachetools import LRUCache, cached
from pydantic_core import from_json, to_json

from everseg_core.base_model import ImmutableModel
from everseg_core.errors import ConflictError, NotFoundError, UnavailableError
from everseg_registry.errors import DamagedError, DiskFullError, StorageError
from everseg_registry.examples.model import StoredExample
from everseg_registry.jobs.job import Job, JobState
from everseg_registry.jobs.redaction import redactor
from everseg_registry.jobs.uploads import UploadRole, bundled
from everseg_registry.learn_options import LearnOptions
from everseg_registry.notifications import Topic
from everseg_registry.numbered import NumberedLog, numbers_by_folder
from everseg_registry.pending import PendingRelease
from everseg_registry.registry import Registry
from everseg_registry.stores import read

MAX_WAITING_JOBS = 100

_ID = re.compile("[0-9a-f]{22}")
_UPLOAD_KEY = re.compile(rf"uploads/({_ID.pattern})\.zip")
_ORPHAN_SECONDS = 24 * 3600


class JobStep(ImmutableModel):
    number: int
    job: Job
    trained: PendingRelease | None = None
    """Set once the job's blobs are stored. After that, it can only be published."""


class Heartbeat(ImmutableModel):
    step: int
    progress: float
    time: datetime
    """Only there to make each heartbeat differ. Workers never compare clocks."""


class JobQueue:
    def __init__(self, registry: Registry) -> None:
        self._store = registry.store
        self._notifications = registry.notifications
        self._history = registry.history
        # The key includes the store's version, since a record may be restored or redacted.
        self._step_at = cached(
            LRUCache(256),
            lambda job_id, number: (job_id, number, self._log(job_id).version(number)),
            threading.Lock(),
        )(self._read_step)

    def check_room(self) -> None:
        if len(self.unfinished()) >= MAX_WAITING_JOBS:
            message = f"{MAX_WAITING_JOBS} jobs are waiting already; try again later"
            raise UnavailableError(message, code="too_many_jobs")

    def submit(
        self,
        uploads: Sequence[tuple[UploadRole, BinaryIO]],
        options: LearnOptions,
        *,
        inspect: bool = False,
        preview: bool = False,
    ) -> Job:
        now = datetime.now(UTC)
        job_id = f"{time.time_ns() // 1000:014x}{secrets.token_hex(4)}"  # sorts by time
        job = Job(
            id=job_id,
            state=JobState.QUEUED,
            options=options,
            uploads=tuple(role for role, _ in uploads),
            inspect=inspect,
            preview=preview,
            created=now,
            updated=now,
        )
        self._check_present()
        with bundled(uploads) as bundle:
            self._store.create(_upload_key(job_id), bundle)
        try:
            self._create(JobStep(number=1, job=job))
        except DiskFullError:
            self.clear(job_id)
            raise
        self._notifications.send(Topic.JOBS)
        return job

    def get(self, job_id: str) -> Job:
        return self._with_progress(self.step(job_id))

    def recent(self, count: int) -> list[Job]:
        """List the newest jobs first, skipping damaged records."""
        jobs = []
        for job_id, numbers in reversed(self._steps_by_job()[-count:]):
            with suppress(DamagedError):
                jobs.append(self._with_progress(self._step_at(job_id, numbers[-1])))
        return jobs

    def cancel(self, job_id: str) -> Job:
        while (step := self.step(job_id)).job.state is not JobState.CANCELLED:
            if step.job.finished or step.trained is not None:
                state = f"is {step.job.state}" if step.job.finished else "is being published"
                raise ConflictError(f"job {job_id} {state} already", code="job_finished")
            self.advance(step, state=JobState.CANCELLED)
        return step.job

    def unfinished(self) -> list[str]:
        """The ids of unfinished jobs, oldest first."""
        matches = map(_UPLOAD_KEY.fullmatch, self._store.keys("uploads"))
        return [match[1] for match in matches if match]

    def step(self, job_id: str) -> JobStep:
        if not _ID.fullmatch(job_id) or not (number := self._log(job_id).last()):
            raise NotFoundError(f"there is no job {job_id[:40]!r}", code="unknown_job")
        return self._step_at(job_id, number)

    def trained(self, job_id: str) -> PendingRelease | None:
        """What the job has trained, even after it has ended."""
        numbers = reversed(self._log(job_id).numbers())
        return next(filter(None, (self._step_at(job_id, n).trained for n in numbers)), None)

    def is_current(self, step: JobStep) -> bool:
        return not self._log(step.job.id).has(step.number + 1)

    def advance(
        self, step: JobStep, trained: PendingRelease | None = None, **changes: Any
    ) -> JobStep | None:
        """Take the job's next step. Returns None if someone else took it first."""
        job = step.job.model_copy(update={**changes, "updated": datetime.now(UTC)})
        trained = None if job.finished else trained or step.trained
        following = JobStep(number=step.number + 1, job=job, trained=trained)
        try:
            is_taken = self._create(following)
        except DiskFullError:
            if not job.finished or not self.is_current(step):
                raise
            self.clear(job.id)  # Free the upload's space for the record.
            is_taken = self._create(following)
        if not is_taken:
            return None
        if job.finished:
            with suppress(StorageError):  # A worker will retry the clean-up.
                self.clear(job.id)
        elif job.state is JobState.QUEUED:
            self._notifications.send(Topic.JOBS)
        return following

    def read_upload(self, job_id: str, file: BinaryIO) -> None:
        try:
            self._store.read_into(_upload_key(job_id), file)
        except FileNotFoundError as error:
            raise DamagedError(f"{_upload_key(job_id)} is missing") from error

    def clear(self, job_id: str) -> None:
        """Delete a finished job's upload and heartbeat, so that no image is kept."""
        self._store.delete(_heartbeat_key(job_id))
        self._store.delete(_upload_key(job_id))

    def clear_orphan(self, job_id: str) -> None:
        """Delete an old upload that has no job record, because its server died midway."""
        if submitted_at(job_id) < time.time() - _ORPHAN_SECONDS:
            self.clear(job_id)

    def redact(self, forgotten: Sequence[StoredExample]) -> None:
        """Remove forgotten photos from every step of every job."""
        if not forgotten:
            return
        redact = redactor(forgotten)
        for job_id, numbers in self._steps_by_job():
            log = self._log(job_id)
            for number in numbers:
                with suppress(ValueError):  # A damaged record stays as it is.
                    if (redacted := redact(step := from_json(log.read(number)))) != step:
                        log.rewrite(number, to_json(redacted))

    def beat(self, step: JobStep, progress: float) -> None:
        heartbeat = Heartbeat(step=step.number, progress=progress, time=datetime.now(UTC))
        self._check_present()
        self._store.overwrite(_heartbeat_key(step.job.id), heartbeat.model_dump_json().encode())

    def heartbeat(self, step: JobStep) -> Heartbeat | None:
        try:
            heartbeat = Heartbeat.model_validate_json(
                read(self._store, _heartbeat_key(step.job.id))
            )
        except (FileNotFoundError, ValueError):
            return None
        return heartbeat if heartbeat.step == step.number else None

    def _with_progress(self, step: JobStep) -> Job:
        if step.job.state is JobState.RUNNING and (heartbeat := self.heartbeat(step)):
            return step.job.model_copy(update={"progress": heartbeat.progress})
        return step.job

    def _check_present(self) -> None:
        """Refuse to write if the registry is missing: its volume may not be mounted."""
        if not self._history.latest():
            raise StorageError(f"there is no registry at {self._store.location}")

    def _create(self, step: JobStep) -> bool:
        self._check_present()
        return self._log(step.job.id).create(step.number, step.model_dump_json().encode())

    def _log(self, job_id: str) -> NumberedLog:
        return NumberedLog(self._store, f"jobs/{job_id}")

    def _steps_by_job(self) -> list[tuple[str, list[int]]]:
        """Each job's id with the numbers of its steps, oldest job first."""
        logs = numbers_by_folder(self._store, "jobs").items()
        ids = ((folder.removeprefix("jobs/"), numbers) for folder, numbers in logs)
        return [(job_id, numbers) for job_id, numbers in ids if _ID.fullmatch(job_id)]

    def _read_step(self, job_id: str, number: int) -> JobStep:
        return self._log(job_id).parse(number, JobStep.model_validate_json)


def submitted_at(job_id: str) -> float:
    """The time in a job's id, in seconds since the epoch."""
    return int(job_id[:14], 16) / 1e6


def _upload_key(job_id: str) -> str:
    return f"uploads/{job_id}.zip"


def _heartbeat_key(job_id: str) -> str:
    return f"jobs/{job_id}/pulse.json"
