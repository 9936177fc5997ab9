"""Combining the metrics of several processes into one server's."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

from prometheus_client import Metric

_CUMULATIVE = frozenset(["counter", "histogram", "summary"])
_NOT_SUMMED: dict[str, Callable[[list[float]], float]] = {
    "everseg_info": max,
    "everseg_live_release": min,
    "everseg_latest_release": max,
    "everseg_alias_release": max,
    "everseg_classes": min,
    "everseg_registry_up": min,
    "everseg_redis_up": min,
    "everseg_registry_rewinds_total": max,
    "process_start_time_seconds": min,
}
"""Metrics that every process reports alike, and how to combine them so that lag shows."""


class _Series(NamedTuple):
    family: str
    name: str
    labels: tuple[tuple[str, str], ...]


class SummedMetrics:
    """Sums metrics. Counters add each process's increase, so they survive its death."""

    def __init__(self) -> None:
        self._families: dict[str, Metric] = {}
        self._last: dict[Hashable, dict[_Series, float]] = {}
        self._totals: dict[_Series, float] = {}

    def add(self, scrapes: Mapping[Hashable, list[Metric] | None]) -> list[Metric]:
        """Combine one scrape. `scrapes` has every live process, with None if it did not answer."""
        before = {process: self._last.get(process, {}) for process in scrapes}
        self._last = {
            process: before[process] if families is None else self._read(families)
            for process, families in scrapes.items()
        }
        readings: dict[_Series, list[tuple[float, float]]] = defaultdict(list)
        for process, values in self._last.items():
            for series, value in values.items():
                readings[series].append((before[process].get(series, 0), value))
        kept = {s: v for s, v in self._totals.items() if s in readings or self._outlives(s)}
        self._totals = kept | {s: self._total(s, pairs) for s, pairs in readings.items()}
        summed = {name: Metric(name, f.documentation, f.type) for name, f in self._families.items()}
        for series, value in self._totals.items():
            summed[series.family].add_sample(series.name, dict(series.labels), value)
        return list(summed.values())

    def _read(self, families: list[Metric]) -> dict[_Series, float]:
        self._families.update((family.name, family) for family in families)
        return {
            _Series(family.name, sample.name, tuple(sample.labels.items())): sample.value
            for family in families
            for sample in family.samples
            if not sample.name.endswith("_created")
        }

    def _total(self, series: _Series, pairs: list[tuple[float, float]]) -> float:
        """A series' combined value. `pairs` has each process's previous and current value."""
        values, total = [now for _, now in pairs], self._totals.get(series, 0)
        if not self._is_cumulative(series):
            return _NOT_SUMMED.get(series.name, sum)(values)
        if series.name in _NOT_SUMMED:
            return max(total, *values)
        return total + sum(now - then if now >= then else now for then, now in pairs)

    def _is_cumulative(self, series: _Series) -> bool:
        return self._families[series.family].type in _CUMULATIVE

    def _outlives(self, series: _Series) -> bool:
        """Whether a series is kept when no process reports it. Per-class series are not."""
        return self._is_cumulative(series) and "class" not in dict(series.labels)
