"""The process that starts, replaces and coordinates the workers. It loads no neural network."""

import logging
import math
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from multiprocessing.connection import wait

import uvicorn
from prometheus_client import Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from uvicorn.supervisors.multiprocess import Multiprocess, Process

from everseg_core.errors import UnavailableError
from everseg_registry.notifications import Notifications, Topic
from everseg_registry.registry import Registry
from everseg_registry.stores import open_store
from everseg_service.admission.hosts import is_loopback
from everseg_service.monitoring.job_metrics import JobMetrics
from everseg_service.monitoring.summed_metrics import SummedMetrics
from everseg_service.server import Beside, Serving, drain_seconds, listen
from everseg_service.settings import Settings
from everseg_service.workers.dealer import dealing
from everseg_service.workers.link import FOLLOW_SECONDS, Call, Link, call_all, relay
from everseg_service.workers.worker import WATCH_SECONDS, work

logger = logging.getLogger(__name__)

_HUNG_SECONDS = 30
"""A ready worker that answers no ping for this long is killed. A start may take any time."""
_RETRY_SECONDS = 10
"""The pause before a replacement that failed to start is tried again."""
_SCRAPE_SECONDS = 2
"""For a worker that takes longer to answer, its previous metrics are used."""


class _Worker(Process):
    """A worker process, started on creation. It inherits the attributes set before `start`."""

    def __init__(self, config: uvicorn.Config, run: Callable[[socket.socket], None]) -> None:
        ours, theirs = socket.socketpair()
        super().__init__(config, [theirs])
        self._run = run
        with theirs:
            self.start()
        self.child_conn.close()  # so that a ping fails at once when the process dies
        self.link, self.started_at = Link(ours), time.monotonic()
        self._must_exit_by = math.inf
        self.has_joined = False
        self.serving: Serving | None = None
        self.fault: str | None = None

    def target(self, sockets: list[socket.socket] | None = None) -> None:
        assert sockets is not None
        threading.Thread(target=self.always_pong, daemon=True).start()
        self._run(sockets[0])

    def answer_calls(self, shared: dict[Call, Callable[..., object]]) -> None:
        """Answer the worker's calls until its process ends."""
        handlers = shared | {
            Call.FAILED: partial(setattr, self, "fault"),
            Call.JOIN: partial(setattr, self, "has_joined", True),
            Call.READY: partial(setattr, self, "serving"),
        }
        with self.link.end:
            while self.link.receive(handlers):
                pass
            self.link.is_open = False

    def is_healthy(self, seconds_to_drain: float) -> bool:
        """Whether the worker answers pings and, if stopping, is not overdue, as on a failed GPU."""
        now = time.monotonic()
        if not self.link.is_open:
            self._must_exit_by = min(self._must_exit_by, now + seconds_to_drain)
        return now < self._must_exit_by and self.is_alive(_HUNG_SECONDS)

    @property
    def is_frozen(self) -> bool:
        """Whether an unhealthy worker is hung: it has neither exited nor begun to stop."""
        return self.link.is_open and not wait([self.process.sentinel], WATCH_SECONDS)

    @property
    def cause(self) -> str:
        return self.fault or f"a worker ended with exit code {self.exitcode}"


class Supervisor(Multiprocess):
    processes: list[_Worker]  # type: ignore[assignment]

    def __init__(self, settings: Settings, workers: int, prepare: Callable[[], None]) -> None:
        """`prepare` is pickled, and runs in each new process to set up logging and threads."""
        super().__init__(uvicorn.Config("", workers=workers, log_config=None), [])
        self._settings, self._prepare = settings, prepare
        self._registry = Registry(open_store(settings.registry), Notifications(settings.redis))
        self._jobs, self._process = JobMetrics(self._registry), ProcessCollector(registry=None)
        self._sum, self._scraping = SummedMetrics(), threading.Lock()
        self._drain_seconds = drain_seconds(settings) + 1
        self._replaced = 0

    def serve(self, host: str, port: int, beside: Beside) -> None:
        """Serve until SIGTERM or SIGINT, or until no worker is left and no new one starts."""
        with listen(host, port) as trial:  # Fail on a port in use before starting any worker.
            on_loopback = is_loopback(trial.getsockname()[0])
        share = self._settings.shared_among(self.processes_num)
        self._work = partial(work, share, on_loopback, self._prepare)
        os.environ["PYTHONSAFEPATH"] = "1"  # Workers import nothing from the current folder.
        with ExitStack() as running:
            running.callback(self._stop_workers)
            if (serving := self._start_workers()) is None:
                return
            listener = listen(host, port)
            running.enter_context(beside(self._registry))
            running.callback(self._stop_workers)  # before the jobs stop, as in one process
            running.enter_context(dealing(listener, self._ready))
            threading.Thread(target=self._jobs.watch, args=(self.should_exit,), daemon=True).start()
            if not self._settings.redis:
                relay(self._registry.notifications, Topic.RELEASES, self._follow)
            serving.announce(listener, self.processes_num)
            while self._should_continue():
                self.keep_subprocess_alive()

    def keep_subprocess_alive(self) -> None:
        """Replace dead workers. Unlike uvicorn's, it tolerates slow starts and failed restarts."""
        for slot, worker in enumerate(self.processes):
            if worker.serving is not None:
                if worker.is_healthy(self._drain_seconds):
                    continue
            elif worker.exitcode is None:
                continue
            elif not self._ready():
                raise UnavailableError(worker.cause)
            elif time.monotonic() < worker.started_at + _RETRY_SECONDS:
                continue
            if worker.is_frozen:
                worker.fault = f"a worker was frozen for {_HUNG_SECONDS} s, and was killed"
            worker.kill()
            worker.join()
            logger.error("replacing a worker: %s", worker.cause, extra={"pid": worker.pid})
            self._replaced += 1
            self.processes[slot] = self._new_worker()

    def handle_hup(self) -> None:
        self.should_exit.set()

    def handle_ttin(self) -> None:
        """Ignore the signal: the worker count is fixed, since each has its share of the limits."""

    handle_ttou = handle_ttin

    def _should_continue(self) -> bool:
        time.sleep(WATCH_SECONDS)
        self.handle_signals()
        return not self.should_exit.is_set()

    def _start_workers(self) -> Serving | None:
        """Wait until all are ready. None if a signal to stop came first."""
        for _ in range(self.processes_num):
            self.processes.append(self._new_worker())
        while self._should_continue():
            for worker in self.processes:
                if worker.exitcode is not None:
                    raise UnavailableError(worker.cause)
            if all(worker.serving for worker in self.processes):
                return self.processes[0].serving
        return None

    def _new_worker(self) -> _Worker:
        worker = _Worker(self.config, self._work)
        handlers = {
            Call.FOLLOW: self._follow,
            Call.METRICS: self._metrics,
            Call.JOBS: partial(self._registry.notifications.send, Topic.JOBS),
        }
        threading.Thread(target=worker.answer_calls, args=(handlers,), daemon=True).start()
        return worker

    def _stop_workers(self) -> None:
        self.terminate_all()
        deadline = time.monotonic() + self._drain_seconds
        for worker in self.processes:
            if worker.serving is not None:
                worker.process.join(max(deadline - time.monotonic(), 0))
            worker.kill()
        self.join_all()

    def _ready(self) -> list[Link]:
        return [one.link for one in self.processes if one.serving and one.link.is_open]

    def _follow(self) -> None:
        links = [worker.link for worker in self.processes if worker.has_joined]
        followed = call_all(links, Call.FOLLOW, seconds=FOLLOW_SECONDS)
        if late := sum(link.is_open and link not in followed for link in links):
            logger.warning("%d of the workers have not followed a change yet", late)

    def _metrics(self) -> list[Metric]:
        with self._scraping:
            ready = self._ready()
            replies = call_all(ready, Call.METRICS, seconds=_SCRAPE_SECONDS)
            own = list(self._own_metrics(len(ready)))
            return self._sum.add({self: own} | {link: replies.get(link) for link in ready})

    def _own_metrics(self, ready: int) -> Iterator[Metric]:
        yield from self._process.collect()
        yield from self._jobs.collect()
        yield GaugeMetricFamily("everseg_workers", "Workers that take connections.", ready)
        meaning = "Workers that died, hung or failed to start."
        yield CounterMetricFamily("everseg_workers_replaced", meaning, self._replaced)
