"""Workers that die or stall around the moment of publishing. The classes come ready-made."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from everseg_cascade.classes.card import Quality
from everseg_cascade.networks.hardware import Hardware
from everseg_core.errors import ConflictError, UnavailableError
from everseg_registry.jobs import queue as job_queue
from everseg_registry.jobs.job import JobState
from everseg_registry.jobs.queue import JobQueue
from everseg_registry.learn_options import LearnOptions
from everseg_registry.learn_report import ClassReport, Learning
from everseg_registry.pending import PendingRelease
from everseg_registry.registry import Addition, Registry
from everseg_training.jobs.attempt import Attempt
from everseg_training.jobs.limits import JobLimits
from everseg_training.jobs.worker import Worker, WorkerSettings
from tests.support import eventually
from tests.support.classes import renamed, unrelated


@pytest.fixture
def registry(empty_registry):
    return Registry.open(empty_registry)


@pytest.fixture
def queue(registry):
    return JobQueue(registry)


def upload():
    return [("dataset", io.BytesIO(b"zip"))]


def trained_job(registry, queue, **options):
    """The step of a job whose worker has stored its class and is about to publish."""
    job = queue.submit(upload(), LearnOptions(**options))
    learned = ClassReport(
        name="new",
        file=None,
        digest=registry.blobs.put(unrelated("new", 0)),
        layer="default",
        images=1,
        negatives=0,
        tag_only=False,
        quality=Quality(),
    )
    learning = Learning(release=None, classes=[learned], warnings=[])
    trained = PendingRelease(learning=learning, after=registry.latest())
    return queue.advance(queue.step(job.id), trained, state=JobState.RUNNING, attempts=3)


def attempt(registry, step):
    Attempt(Registry(registry.store), step, Hardware(), JobLimits(), threading.Event()).run()


def take_over(registry, queue, step):
    with Worker(registry, WorkerSettings(poll_seconds=0.05, lease_seconds=0.2)).running():
        eventually(lambda: queue.get(step.job.id).finished)
    return queue.get(step.job.id)


def test_a_job_that_published_just_before_its_worker_died_does_not_again(registry, queue):
    step = trained_job(registry, queue, replace=True)
    queue.advance(step)  # so that this attempt publishes, but cannot record that it has
    attempt(registry, step)
    registry.remove("new")
    assert queue.get(step.job.id).state is JobState.RUNNING
    job = take_over(registry, queue, step)
    assert (job.state, job.release, registry.latest()) == (JobState.DONE, 2, 3)
    assert registry.release().classes == ()


def test_workers_that_all_believe_a_job_is_theirs_publish_once(registry, queue):
    step = trained_job(registry, queue)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(attempt, [registry] * 4, [step] * 4))
    assert (queue.get(step.job.id).release, registry.latest()) == (2, 2)
    assert registry.release().job == step.job.id
    assert registry.remove("new").release.job is None


def test_a_name_taken_during_training_fails_the_job_and_keeps_the_other_class(registry, queue):
    step = trained_job(registry, queue)
    registry.register([Addition(renamed("cat", "new"))])
    job = take_over(registry, queue, step)
    assert (job.state, job.code, registry.latest()) == (JobState.FAILED, "class_exists", 2)


def test_a_job_that_is_publishing_cannot_be_cancelled(registry, queue):
    with pytest.raises(ConflictError, match="being published"):
        queue.cancel(trained_job(registry, queue).job.id)


def test_a_job_is_left_alone_for_as_long_as_its_heartbeat_changes(registry, queue):
    step = trained_job(registry, queue)
    worker = Worker(registry, WorkerSettings(lease_seconds=0))
    for progress in (0.1, 0.1, 0.4):
        queue.beat(step, progress)
        assert worker._take() is None
    assert queue.get(step.job.id).progress == 0.4
    assert worker._take().number == step.number + 1


def test_a_damaged_record_or_an_orphan_upload_holds_up_no_other_job(registry, queue):
    registry.store.create(f"uploads/{'0' * 22}.zip", b"from 1970")
    damaged = queue.submit(upload(), LearnOptions())
    registry.store.overwrite(f"jobs/{damaged.id}/00000001.json", b"rot")
    job = take_over(registry, queue, trained_job(registry, queue))
    assert (job.state, queue.recent(10)) == (JobState.DONE, [job])
    assert queue.unfinished() == [damaged.id]


def test_the_queue_is_bounded(queue, monkeypatch):
    monkeypatch.setattr(job_queue, "MAX_WAITING_JOBS", 1)
    job = queue.submit(upload(), LearnOptions())
    with pytest.raises(UnavailableError):
        queue.check_room()
    queue.cancel(job.id)
    queue.check_room()


def test_a_job_that_names_a_release_fails_if_another_came_first(registry, queue):
    step = trained_job(registry, queue, if_release=1)
    registry.register([Addition(renamed("cat", "other"))])
    job = take_over(registry, queue, step)
    assert (job.state, job.code, registry.latest()) == (JobState.FAILED, "stale_release", 2)
