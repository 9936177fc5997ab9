"""One worker: a whole replica, which gets its connections from the supervisor."""

import asyncio
import multiprocessing
import os
import socket
import sys
import threading
from collections.abc import Callable
from functools import partial

import cv2
import uvicorn
from prometheus_client import Metric

from everseg_core.errors import Error, UnavailableError
from everseg_registry.notifications import Topic
from everseg_service.admission.headers import BoundedProtocol
from everseg_service.app import create_app
from everseg_service.replica import Replica
from everseg_service.server import ReplicaServer, Serving, configure
from everseg_service.settings import Settings
from everseg_service.workers.link import FOLLOW_SECONDS, Call, Link, relay

WATCH_SECONDS = 0.25
"""How often the supervisor checks its signals and its workers."""


def work(
    settings: Settings, on_loopback: bool, prepare: Callable[[], None], end: socket.socket
) -> None:
    """A worker's main function. `settings` is its share, and `end` its supervisor's socket."""
    threading.Thread(target=_die_with_supervisor, daemon=True).start()
    prepare()
    cv2.setNumThreads(settings.hardware.threads or 1)
    link = Link(end)
    try:
        replica = Replica(settings)
        _join(replica, link)
        config = configure(
            create_app(replica, on_loopback=on_loopback, counts_jobs=False), settings
        )
        link.call(Call.JOIN)
        replica.live.catch_up()  # with any change that came while this worker was starting
        _Server(config, replica, link).run([])
    except (Error, OSError) as error:
        link.call(Call.FAILED, str(error))
        sys.exit(2)


def _join(replica: Replica, link: Link) -> None:
    """Connect the replica's metrics, changes and job notifications to the supervisor."""

    def summed_metrics() -> list[Metric]:
        families: list[Metric] | None = link.call(Call.METRICS)
        if families is None:
            raise UnavailableError("the workers' metrics could not be gathered; try again")
        return families

    replica.metrics.gather = summed_metrics
    replica.live.others_follow = partial(link.call, Call.FOLLOW, seconds=2 * FOLLOW_SECONDS)
    replica.uploads.allows_one_extra = True
    if not replica.settings.redis:
        relay(replica.registry.notifications, Topic.JOBS, partial(link.call, Call.JOBS))


def _die_with_supervisor() -> None:
    supervisor = multiprocessing.parent_process()
    assert supervisor is not None
    supervisor.join()
    os._exit(1)


class _Server(ReplicaServer):
    def __init__(self, config: uvicorn.Config, replica: Replica, link: Link) -> None:
        super().__init__(config, replica)
        self._link = link
        self._handlers: dict[Call, Callable[[], object]] = {
            Call.FOLLOW: replica.live.catch_up,
            Call.METRICS: replica.metrics.own,
        }
        self._adopting: set[asyncio.Task[object]] = set()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        asyncio.get_running_loop().add_reader(self._link.end, self._receive)
        self._link.call(Call.READY, Serving.of(self.replica))

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Refuse new connections, but answer those that were handed over already."""
        # A signal to the whole process group arrives while the supervisor still hands over clients.
        await asyncio.sleep(2 * WATCH_SECONDS)
        asyncio.get_running_loop().remove_reader(self._link.end)
        self._link.end.shutdown(socket.SHUT_RD)
        while self._receive():
            pass
        await asyncio.sleep(0.1)  # uvicorn closes a connection whose request it has not read.
        await super().shutdown(sockets)

    def _receive(self) -> bool:
        return self._link.receive(self._handlers, self._adopt)

    def _adopt(self, client: socket.socket) -> None:
        loop, state = asyncio.get_running_loop(), self.lifespan.state
        protocol = partial(BoundedProtocol, self.config, self.server_state, state)
        task = loop.create_task(loop.connect_accepted_socket(protocol, client))
        self._adopting.add(task)
        task.add_done_callback(self._adopting.discard)
