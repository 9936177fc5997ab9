"""Metrics by class, so that an operator can see one go wrong."""

import heapq
import threading
from collections import Counter
from collections.abc import Callable, Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, SummaryMetricFamily
from prometheus_client.registry import Collector

from everseg_cascade.cascade import Cascade
from everseg_cascade.classes.loaded import LoadedClass
from everseg_cascade.observing import Observation, Unlikeness

MAX_CLASSES = 64
"""The latest to be added get their own series. The others share the empty label."""

_COUNTERS = {
    "routed": "Photos for which it was routed.",
    "present": "Photos in which it was present.",
    "doubtful": "Photos in which its confidence lay near its cut.",
    "objects": "Objects listed.",
}


class ClassMetrics(Collector):
    def __init__(self, live: Callable[[], Cascade]) -> None:
        self._live, self._lock = live, threading.Lock()
        self._cascade: Cascade | None = None
        self._own: list[LoadedClass] = []
        self._unlikeness: Unlikeness | None = None
        self._totals: dict[str, Counter[str]] = {"": Counter()}
        self._unlike: dict[str, float] = {}

    def add(self, seen: Observation) -> None:
        assert seen.features is not None
        with self._lock:
            self._follow()
            totals, others = self._totals, self._totals[""]
            for kind in ("routed", "present", "doubtful"):
                for member in getattr(seen, kind):
                    totals.get(member.name, others)[kind] += 1
            for name, count in seen.counts.items():
                totals.get(name, others)["objects"] += count
            others["photos"] += 1
            self._unlikeness = self._unlikeness or Unlikeness(self._own, seen.features.reference)
            own, unlikeness = self._own, self._unlikeness
        values = unlikeness(seen.features).tolist()
        with self._lock:
            for member, value in zip(own, values, strict=True):
                if member.name in self._unlike:
                    self._totals[member.name]["photos"] += 1
                    self._unlike[member.name] += value

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            self._follow()
            totals = {name: counts.copy() for name, counts in self._totals.items()}
            unlike = dict(self._unlike)
        meaning = "Photos that the live release has answered."
        yield CounterMetricFamily("everseg_photos", meaning, totals[""]["photos"])
        for kind, meaning in _COUNTERS.items():
            family = CounterMetricFamily(f"everseg_class_{kind}", meaning, labels=["class"])
            for name, counts in totals.items():
                family.add_metric([name], counts[kind])
            yield family
        meaning = "How unlike its examples each photo was, from 0 to 1."
        summary = SummaryMetricFamily("everseg_class_unlike", meaning, labels=["class"])
        for name, total in unlike.items():
            summary.add_metric([name], totals[name]["photos"], total)
        yield summary

    def _follow(self) -> None:
        """A class that leaves takes its series with it."""
        if (cascade := self._live()) is not self._cascade:
            self._cascade, self._unlikeness = cascade, None
            self._own = heapq.nlargest(MAX_CLASSES, cascade.members, key=lambda member: member.id)
            names = [member.name for member in self._own]
            self._totals = {name: self._totals.get(name, Counter()) for name in ("", *names)}
            self._unlike = {name: self._unlike.get(name, 0) for name in names}
