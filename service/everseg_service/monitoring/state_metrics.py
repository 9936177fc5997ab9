"""The metrics that are read off a replica at each scrape."""

from collections.abc import Iterator
from importlib.metadata import version

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily
from prometheus_client.registry import Collector

from everseg_service.replica import Replica


class ReplicaState(Collector):
    def __init__(self, replica: Replica) -> None:
        self._replica = replica

    def collect(self) -> Iterator[Metric]:
        replica = self._replica
        live, queue = replica.live, replica.scheduler
        runtime, heads = live.current.engine.runtime, replica.heads
        build = {
            "version": version("everseg"),
            "runtime": runtime.name,
            "device": runtime.device,
            "precision": runtime.precision,
        }
        yield InfoMetricFamily("everseg", "The version, and the backbone's runtime.", build)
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
        if live.alias is not None:
            gauges.append(("alias_release", "Where the followed alias is.", live.alias_release))
        if replica.settings.redis:
            gauges.append(
                ("redis_up", "Whether Redis answers.", replica.registry.notifications.connected)
            )
        for name, meaning, value in gauges:
            yield GaugeMetricFamily(f"everseg_{name}", meaning, float(value))
        for name, meaning, value in [
            (
                "registry_rewinds",
                "Times that the registry lost a release, as when a backup is restored.",
                replica.registry.history.rewinds,
            ),
            ("heads_run", "Heads run.", heads.hits + heads.loads),
            ("head_cache_hits", "Heads found in memory.", heads.hits),
            ("head_cache_misses", "Heads read from their files.", heads.loads),
        ]:
            yield CounterMetricFamily(f"everseg_{name}", meaning, value)
