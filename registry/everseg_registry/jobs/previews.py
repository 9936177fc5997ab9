"""Class files of previews. They are stored apart from the blobs, so that they can be deleted.

previews/<job>/<digest>
"""

import time
from contextlib import suppress

from everseg_cascade.classes.classfile import ClassFile
from everseg_core.errors import ConflictError, UnreadableError
from everseg_registry.blobs import digest_of
from everseg_registry.errors import DamagedError
from everseg_registry.jobs.job import Job, JobState
from everseg_registry.jobs.queue import JobQueue, submitted_at
from everseg_registry.pending import PendingRelease
from everseg_registry.publishing import has_same_version, publish_trained
from everseg_registry.registry import Registry
from everseg_registry.release import Release
from everseg_registry.stores import read

_FOLDER = "previews"
_KEPT_SECONDS = 24 * 3600


class Previews:
    def __init__(self, registry: Registry) -> None:
        self._registry, self._store, self._queue = registry, registry.store, JobQueue(registry)

    def hold(self, job_id: str, trained: PendingRelease) -> None:
        for file in trained.files:
            data = file.read_bytes()
            self._store.create(_key(job_id, digest_of(data)), data)
        self.sweep()  # Its examples may have been forgotten a moment ago.

    def publish(self, job_id: str, *, force: bool = False, if_release: int | None = None) -> Job:
        """Publish exactly the files that were previewed. Calling it again changes nothing."""
        step = self._queue.step(job_id)
        job, trained = step.job, self._queue.trained(job_id)
        if not (job.preview and job.state is JobState.DONE and trained):
            raise ConflictError(f"job {job_id} is not a finished preview", code="not_a_preview")
        if job.release is not None:
            return job
        if trained.learning.refused and not force:
            message = (
                "nothing was published: the new version would be worse; force=true publishes it "
                "anyway"
            )
            raise ConflictError(message, code="would_be_worse")
        result = publish_trained(
            trained,
            self._registry,
            job.options.model_copy(update={"if_release": if_release}),
            job_id,
            lambda digest: self._read(job_id, digest),
            self._check,
        )
        for name, entries in trained.set_aside.items():  # Omitted from the published version.
            examples = self._registry.examples(name)
            live = examples.read().live
            examples.set_aside([entry for entry in entries if entry not in live])
        result = result.model_copy(update={"refused": False})
        self._queue.advance(step, release=result.release, result=result)
        for key in self._store.keys(f"{_FOLDER}/{job_id}"):
            self._store.delete(key)
        return self._queue.get(job_id)

    def sweep(self) -> None:
        """Delete expired previews, and those whose examples have changed or been forgotten."""
        for key in self._store.keys(_FOLDER):
            if not self._is_current(key) or _is_old(key):
                self._store.delete(key)

    def _is_current(self, key: str) -> bool:
        with suppress(FileNotFoundError, UnreadableError, ConflictError, DamagedError):
            backbone, data = self._registry.release().backbone, read(self._store, key)
            card = ClassFile.from_bytes(data, backbone.network, backbone.identity).card
            return self._registry.examples(card.name).read().still_gives(card)
        return False

    def _read(self, job_id: str, digest: str) -> bytes:
        try:
            data = read(self._store, key := _key(job_id, digest))
        except FileNotFoundError as error:
            raise _stale("its examples have changed, or it is over a day old") from error
        if digest_of(data) != digest:
            raise DamagedError(f"{key} is corrupt")
        return data

    def _check(self, file: ClassFile, then: Release, now: Release) -> bool:
        """Raise if the preview is out of date. As an `IsOvertaken`, it always returns False."""
        name = file.card.name
        if not has_same_version(self._registry, name, then, now):
            raise _stale(f"{name!r} has changed version since it was made")
        if not self._registry.examples(name, now).read().still_gives(file.card):
            raise _stale(f"the examples of {name!r} have changed since it was made")
        return False


def _key(job_id: str, digest: str) -> str:
    return f"{_FOLDER}/{job_id}/{digest}"


def _is_old(key: str) -> bool:
    return submitted_at(key.split("/")[1]) < time.time() - _KEPT_SECONDS


def _stale(cause: str) -> ConflictError:
    message = f"nothing was published: this preview is out of date, as {cause}"
    return ConflictError(message, code="stale_preview")
