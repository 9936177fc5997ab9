"""Prometheus metrics. No label here holds a client's text, so their number is bounded."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.registry import Collector

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


@dataclass
class _Shown(Collector):
    families: list[Metric]
    by_class: bool

    def collect(self) -> Iterator[Metric]:
        for family in self.families:
            if self.by_class or not any("class" in sample.labels for sample in family.samples):
                yield family


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry(auto_describe=False)
        ProcessCollector(registry=registry)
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
        self.gather: Callable[[], list[Metric]] = self.own
        """Gathers the whole server's metrics. In a worker, it calls the supervisor.
        """

    def add(self, collector: Collector) -> None:
        self._registry.register(collector)

    def own(self) -> list[Metric]:
        return list(self._registry.collect())

    def render(self, *, by_class: bool) -> bytes:
        return generate_latest(_Shown(self.gather(), by_class))

    def answered(self, method: str, route: str, status: int, code: str, seconds: float) -> None:
        self._requests.labels(method, route, str(status), code).inc()
        if status < 400:
            self._latency.labels(route).observe(seconds)

    def spent(self, stages: Mapping[str, float]) -> None:
        for stage, seconds in stages.items():
            self._stages.labels(stage).observe(seconds)
