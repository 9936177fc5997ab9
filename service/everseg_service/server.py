"""Running the application on a socket."""

import logging
import socket

import uvicorn

from everseg_cascade.errors import ParameterError
from everseg_service.app import create_app
from everseg_service.replica import Replica
from everseg_service.settings import Settings

logger = logging.getLogger(__name__)


def serve(settings: Settings, host: str, port: int) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    replica = Replica(settings)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise ParameterError(f"cannot listen on {host} port {port}: {error.strerror}") from error
    runtime = replica.engine.runtime
    logger.info(
        "serving release %d on http://%s:%d (%s, %s, %s)",
        replica.live.current.release,
        *listener.getsockname()[:2],
        runtime.name,
        runtime.device,
        runtime.precision,
    )
    uvicorn.Server(uvicorn.Config(create_app(replica), log_config=None)).run([listener])
