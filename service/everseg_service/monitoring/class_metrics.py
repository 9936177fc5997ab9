"""Metrics by class, so that an operator can see one go wrong."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, SummaryMetricFamily
from prometheus_client.registry import Collector

from everseg_cascade.acquisition import doubt_of
from everseg_cascade.cascade import Cascade
from everseg_cascade.classes.loaded import LoadedClass
from everseg_cascade.inference import Observation
from everseg_core.errors import Error
from everseg_core.suggestions import DOUBTFUL

_COUNTERS = {
    "routed": "Photos for which the class was routed.",
    "present": "Photos in which the class was present.",
    "doubtful": "Photos in which the class's confidence was near its threshold.",
    "objects": "Objects listed.",
}


def doubtful_in(seen: Observation) -> list[LoadedClass]:
    """The classes whose confidence lay near their threshold."""
    return [
        member
        for member, (confidence, _) in seen.judgements.items()
        if doubt_of(confidence, member.confidence_threshold(seen.min_confidence)) >= DOUBTFUL
    ]


class ClassMetrics(Collector):
    """Per-class metrics. Watched classes get their own series; the rest share an empty label."""

    def __init__(self, live: Callable[[], Cascade]) -> None:
        self._live, self._lock = live, threading.Lock()
        self._cascade: Cascade | None = None
        self._totals: dict[str, Counter[str]] = {"": Counter()}
        self._unlike: dict[str, float] = {}

    def add(self, seen: Observation, doubtful: Sequence[LoadedClass]) -> None:
        present = [member for member, (_, is_present) in seen.judgements.items() if is_present]
        unlike: dict[LoadedClass, float] = {}
        # A damaged class file must not fail requests that do not need it.
        with suppress(Error, OSError):
            values = seen.patch_pass.unlikeness().tolist()
            unlike = dict(zip(seen.patch_pass.stage.watched, values, strict=True))
        with self._lock:
            self._follow()
            totals, others = self._totals, self._totals[""]
            for kind, members in (
                ("routed", seen.routed),
                ("present", present),
                ("doubtful", doubtful),
            ):
                for member in members:
                    totals.get(member.name, others)[kind] += 1
            for name, count in seen.counts.items():
                totals.get(name, others)["objects"] += count
            others["photos"] += 1
            for member, value in unlike.items():
                if member.name in self._unlike:
                    totals[member.name]["photos"] += 1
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
        meaning = "How unlike the class's examples each photo was, from 0 to 1."
        summary = SummaryMetricFamily("everseg_class_unlike", meaning, labels=["class"])
        for name, total in unlike.items():
            summary.add_metric([name], totals[name]["photos"], total)
        yield summary

    def _follow(self) -> None:
        """Match the series to the live release, dropping those of removed classes."""
        if (cascade := self._live()) is not self._cascade:
            self._cascade, names = cascade, [member.name for member in cascade.stage.watched]
            self._totals = {name: self._totals.get(name, Counter()) for name in ("", *names)}
            self._unlike = {name: self._unlike.get(name, 0) for name in names}
