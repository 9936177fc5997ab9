"""Running training jobs, oldest first. Any number of workers may share a registry.

This module imports no training code. Each job loads that in its own process.
"""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from everseg_cascade.networks.hardware import Hardware
from everseg_core.errors import Error, NotFoundError
from everseg_registry.errors import DamagedError, DiskFullError, StorageError
from everseg_registry.examples.forgetting import finish_forgetting
from everseg_registry.jobs.job import JobState
from everseg_registry.jobs.queue import JobQueue, JobStep
from everseg_registry.notifications import Topic
from everseg_registry.registry import Registry
from everseg_training.jobs.attempt import Attempt, disk_full
from everseg_training.jobs.limits import JobLimits

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 3


_IDLE_SECONDS_ON_S3 = 30
"""The poll interval of an idle worker that gets notifications, since S3 listings cost money."""
_FORGET_SECONDS = 600


@dataclass(frozen=True)
class WorkerSettings:
    hardware: Hardware = field(default_factory=Hardware)
    poll_seconds: float = 1
    lease_seconds: float = 10
    """A running job whose heartbeat stays the same for this long is taken over."""

    limits: JobLimits = field(default_factory=JobLimits)


class Worker:
    def __init__(self, registry: Registry, settings: WorkerSettings) -> None:
        self._registry, self._queue, self._settings = registry, JobQueue(registry), settings
        self._stop, self._wake = threading.Event(), threading.Event()
        self._watched: dict[str, tuple[object, float]] = {}

        self._clear_at = 0.0

    @contextmanager
    def running(self) -> Iterator[threading.Thread]:
        """Work on a thread until the block ends. A job that is training goes back to the queue."""
        thread = threading.Thread(target=self._run, name="worker", daemon=True)
        thread.start()
        try:
            yield thread
        finally:
            self._stop.set()
            self._wake.set()
            thread.join(self._settings.lease_seconds)

    def _run(self) -> None:
        self._registry.notifications.listen(Topic.JOBS, self._wake, self._stop)
        logger.info("taking training jobs from %s", self._registry.store.location)
        reported = None
        while not self._stop.is_set():
            self._wake.clear()
            try:
                if step := self._take():
                    logger.info("job is running", extra={"job": step.job.id})
                    settings = self._settings
                    Attempt(
                        self._registry, step, settings.hardware, settings.limits, self._stop
                    ).run()
                    continue
                reported = None
                self._clear_forgotten()
            except Exception as error:
                if isinstance(error, StorageError):
                    self._watched.clear()  # No worker could write a heartbeat during the outage.
                if str(error) != reported:
                    trace = not isinstance(error, Error)
                    logger.error("cannot run jobs: %s", error, exc_info=trace)
                reported = str(error)
            self._wake.wait(self._pause())

    def _pause(self) -> float:
        store, seconds = self._registry.store, self._settings.poll_seconds
        is_idle = not self._watched and self._registry.notifications.connected
        return (
            max(seconds, _IDLE_SECONDS_ON_S3) if is_idle and store.local is not store else seconds
        )

    def _clear_forgotten(self) -> None:
        if time.monotonic() >= self._clear_at:
            self._clear_at = time.monotonic() + _FORGET_SECONDS
            finish_forgetting(self._registry)

    def _take(self) -> JobStep | None:
        waiting = self._queue.unfinished()
        self._watched = {job: seen for job, seen in self._watched.items() if job in waiting}
        for job_id in waiting:
            try:
                step = self._queue.step(job_id)
            except (NotFoundError, DamagedError):
                self._queue.clear_orphan(job_id)
                continue
            if step.job.finished:
                self._queue.clear(job_id)
            elif self._is_free(step) and (taken := self._claim(step)):
                return taken
        return None

    def _is_free(self, step: JobStep) -> bool:
        if step.job.state is JobState.QUEUED:
            return True
        sign, now = (step.number, self._queue.heartbeat(step)), time.monotonic()
        last_sign, since = self._watched.get(step.job.id, (None, now))
        if sign != last_sign:
            self._watched[step.job.id] = (sign, now)
            return False
        return now - since >= self._settings.lease_seconds

    def _claim(self, step: JobStep) -> JobStep | None:
        attempts = step.job.attempts
        # A trained job may have published already, so it is retried however many attempts it took.
        if attempts >= MAX_ATTEMPTS and step.trained is None:
            error = (
                f"training was interrupted {attempts} times; the worker may have too little memory"
            )
            self._queue.advance(step, state=JobState.FAILED, error=error, code="worker_died")
            return None
        try:
            return self._queue.advance(step, state=JobState.RUNNING, attempts=attempts + 1)
        except DiskFullError as error:
            if step.trained is not None:
                raise
            self._queue.advance(step, **disk_full(error))
            return None
