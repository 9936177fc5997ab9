"""Prometheus metrics. No label holds a user's text, so their number is bounded."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.metadata import version
from typing import TYPE_CHECKING

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily
from prometheus_client.registry import Collector

if TYPE_CHECKING:
    from everseg_service.replica import Replica

STAGE_SECONDS: ContextVar[dict[str, float]] = ContextVar("stage_seconds")
"""The time that the current request has spent in each stage."""

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self, replica: "Replica") -> None:
        self._registry = registry = CollectorRegistry(auto_describe=False)
        ProcessCollector(registry=registry)
        registry.register(_State(replica))
        self._requests = Counter(
            "everseg_requests",
            "Requests answered; `code` is an error's stable name.",
            ["method", "route", "status", "code"],
            registry=registry,
        )
        self._latency = Histogram(
            "everseg_request_seconds",
            "From a request's headers to the end of its answer, for those that succeeded.",
            ["route"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self._stages = Histogram(
            "everseg_stage_seconds",
            "Time in the queue and in each stage of the cascade.",
            ["stage"],
            buckets=_BUCKETS,
            registry=registry,
        )

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def answered(self, method: str, route: str, status: int, code: str, seconds: float) -> None:
        self._requests.labels(method, route, str(status), code).inc()
        if status < 400:
            self._latency.labels(route).observe(seconds)

    def spent(self, stage: str, seconds: float) -> None:
        self._stages.labels(stage).observe(seconds)
        stages = STAGE_SECONDS.get({})
        stages[stage] = stages.get(stage, 0) + seconds

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.spent(name, time.perf_counter() - start)


class _State(Collector):
    """What is read off the replica at each scrape."""

    def __init__(self, replica: "Replica") -> None:
        self._replica = replica

    def collect(self) -> Iterator[Metric]:
        replica = self._replica
        live, queue = replica.live, replica.scheduler
        runtime, heads = replica.engine.runtime, replica.engine.heads
        build = {
            "version": version("everseg"),
            "runtime": runtime.name,
            "device": runtime.device,
            "precision": runtime.precision,
        }
        yield InfoMetricFamily("everseg", "What runs the backbone.", build)
        gauges = [
            ("live_release", "The release being served.", live.current.release),
            ("latest_release", "The newest release seen in the registry.", live.latest),
            ("classes", "Classes in the live release.", len(live.current.members)),
            ("registry_up", "Whether the registry answered the last poll.", live.reachable),
            ("queue_depth", "Requests waiting for a thread.", queue.admitted - queue.running),
            ("queue_capacity", "Requests that may wait or run at once.", queue.capacity),
            ("inference_running", "Requests being computed.", queue.running),
            ("upload_bytes", "Request bodies held in memory.", replica.uploads.used),
            ("head_cache_bytes", "Heads held in memory.", heads.nbytes),
        ]
        if replica.settings.redis:
            gauges.append(
                ("redis_up", "Whether Redis answers.", replica.registry.notifications.connected)
            )
        for name, meaning, value in gauges:
            yield GaugeMetricFamily(f"everseg_{name}", meaning, float(value))
        for name, meaning, value in [
            ("heads_run", "Heads run.", heads.hits + heads.loads),
            ("head_cache_hits", "Heads found in memory.", heads.hits),
            ("head_cache_misses", "Heads read from their files.", heads.loads),
        ]:
            yield CounterMetricFamily(f"everseg_{name}", meaning, value)
