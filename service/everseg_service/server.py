"""Running the application on a socket."""

import logging
import math
import socket

import uvicorn

from everseg_core.errors import ParameterError
from everseg_service.admission.headers import BoundedProtocol
from everseg_service.admission.hosts import is_loopback
from everseg_service.app import create_app
from everseg_service.replica import Replica

logger = logging.getLogger(__name__)

# Longer than a proxy's usual 60 s, so that the proxy never sends on a connection as it closes.
_KEEP_ALIVE_SECONDS = 75


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise ParameterError(f"cannot listen on {host} port {port}: {error.strerror}") from error


def serve(replica: Replica, listener: socket.socket) -> None:
    """Until SIGTERM or SIGINT, or until the GPU fails. Accepted requests are answered first."""
    runtime, release = replica.live.current.engine.runtime, replica.live.current.release
    host, port = listener.getsockname()[:2]
    logger.info(
        "serving release %d on http://%s:%d",
        release,
        f"[{host}]" if ":" in host else host,
        port,
        extra={"runtime": runtime.name, "device": runtime.device, "precision": runtime.precision},
    )
    config = uvicorn.Config(
        create_app(replica, on_loopback=is_loopback(host)),
        log_config=None,
        log_level="warning",
        access_log=False,
        ws="none",
        http=BoundedProtocol,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=math.ceil(replica.settings.deadline_seconds) + 5,
    )
    server = uvicorn.Server(config)
    replica.on_device_failure = lambda: setattr(server, "should_exit", True)
    server.run([listener])
    replica.check_device()
