"""Running the application on a socket."""

import gc
import logging
import math
import socket
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple, Self

import uvicorn
from fastapi import FastAPI

from everseg_core.errors import ParameterError
from everseg_registry.registry import Registry
from everseg_service.admission.headers import BoundedProtocol
from everseg_service.admission.hosts import is_loopback
from everseg_service.app import create_app
from everseg_service.replica import Replica
from everseg_service.settings import Settings

logger = logging.getLogger(__name__)

# Longer than a proxy's usual 60 s, so that the proxy never sends on a connection as it closes.
_KEEP_ALIVE_SECONDS = 75

Beside = Callable[[Registry], AbstractContextManager[object]]
"""A context to run once alongside a started server, such as its training worker."""


class Serving(NamedTuple):
    """What the log says of a server that has started."""

    release: int
    runtime: str
    device: str
    precision: str

    @classmethod
    def of(cls, replica: Replica) -> Self:
        cascade = replica.live.current
        runtime = cascade.engine.runtime
        return cls(cascade.release, runtime.name, runtime.device, runtime.precision)

    def announce(self, listener: socket.socket, workers: int) -> None:
        host, port = listener.getsockname()[:2]
        fields = self._asdict() | {"workers": workers}
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        logger.info("serving release %d on http://%s", fields.pop("release"), address, extra=fields)


def serve(settings: Settings, host: str, port: int, beside: Beside) -> None:
    """Serve in this process alone."""
    replica = Replica(settings)
    listener = listen(host, port)
    with beside(replica.registry):
        Serving.of(replica).announce(listener, workers=1)
        app = create_app(replica, on_loopback=is_loopback(listener.getsockname()[0]))
        ReplicaServer(configure(app, settings), replica).run([listener])


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    both = host == "::" and socket.has_dualstack_ipv6()  # Otherwise IPv4 is refused.
    try:
        return socket.create_server((host, port), family=family, backlog=2048, dualstack_ipv6=both)
    except OSError as error:
        raise ParameterError(f"cannot listen on {host} port {port}: {error.strerror}") from error


def configure(app: FastAPI, settings: Settings) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        log_config=None,
        log_level="warning",
        access_log=False,
        ws="none",
        http=BoundedProtocol,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=drain_seconds(settings),
    )


def drain_seconds(settings: Settings) -> int:
    return math.ceil(settings.deadline) + 5


class ReplicaServer(uvicorn.Server):
    """Runs until SIGTERM or SIGINT, or until the GPU fails."""

    def __init__(self, config: uvicorn.Config, replica: Replica) -> None:
        super().__init__(config)
        self.replica = replica
        replica.on_device_failure = lambda: setattr(self, "should_exit", True)

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        gc.freeze()  # Later collections need not walk what is already loaded.
        super().run(sockets)
        self.replica.check_device()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Answer the accepted requests first, with a 503 for any that outlast the deadline."""
        logger.info("stopping, once the accepted requests are answered")
        self.replica.scheduler.drain()
        await super().shutdown(sockets)
