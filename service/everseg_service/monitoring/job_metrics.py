"""Metrics of the training jobs. They are gathered on a thread, so no scrape waits for the store."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from everseg_core.errors import Error
from everseg_registry.jobs.job import JobState
from everseg_registry.jobs.queue import JobQueue, submitted_at
from everseg_registry.notifications import Topic
from everseg_registry.registry import Registry

_POLL_SECONDS = 30


class JobMetrics(Collector):
    def __init__(self, registry: Registry) -> None:
        self._registry, self._queue = registry, JobQueue(registry)
        self._waiting: list[str] = []
        self._ended = Counter(
            dict.fromkeys([JobState.DONE, JobState.FAILED, JobState.CANCELLED], 0)
        )

    def watch(self, stop: threading.Event) -> None:
        notified = threading.Event()
        self._registry.notifications.listen(Topic.JOBS, notified, stop)
        while not stop.is_set():
            notified.clear()
            with suppress(Error, OSError):  # The `registry_up` metric reports this.
                before, self._waiting = self._waiting, self._queue.unfinished()
                for job in map(self._queue.get, set(before).difference(self._waiting)):
                    self._ended[job.state] += job.finished
            notified.wait(1 if self._waiting else _POLL_SECONDS)

    def collect(self) -> Iterator[Metric]:
        waiting = self._waiting
        age = time.time() - submitted_at(waiting[0]) if waiting else 0
        yield GaugeMetricFamily(
            "everseg_jobs_unfinished", "Jobs that are queued or running.", len(waiting)
        )
        yield GaugeMetricFamily(
            "everseg_oldest_job_seconds", "The age of the oldest unfinished job.", age
        )
        ended = CounterMetricFamily("everseg_jobs_ended", "Jobs that ended.", labels=["state"])
        for state, count in list(self._ended.items()):
            ended.add_metric([state], count)
        yield ended
