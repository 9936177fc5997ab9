"""What `serve` and `worker` share: their common options, their log, and how they stop."""

import json
import logging
import signal
import sys
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated

from threadpoolctl import threadpool_limits
from typer import Option


class LogFormat(StrEnum):
    AUTO = "auto"
    TEXT = "text"
    JSON = "json"


JobSecondsOption = Annotated[
    float, Option(envvar="EVERSEG_JOB_SECONDS", min=0.1, help="A job that takes longer fails.")
]
JobMemoryOption = Annotated[
    int | None,
    Option(
        envvar="EVERSEG_JOB_MEMORY_MB",
        min=1,
        help="A job that uses more memory fails. Default: 80% of the total.",
    ),
]
LogFormatOption = Annotated[
    LogFormat, Option(envvar="EVERSEG_LOG_FORMAT", help="auto is text on a terminal, else JSON.")
]

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "color_message"}


class _Formatter(logging.Formatter):
    """One line a record, with the fields given as `extra`."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), record.getMessage()
        fields = {k: v for k, v in vars(record).items() if k not in _STANDARD_FIELDS}
        trace = self.formatException(record.exc_info) if record.exc_info else None
        if self._as_json:
            line = {"time": time, "level": level, "message": message, **fields}
            return json.dumps(line | ({"exception": trace} if trace else {}), default=str)
        words = [time, level, message, *(f"{name}={value}" for name, value in fields.items())]
        text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(words))
        return f"{text}\n{trace}" if trace else text


def start_daemon(log_format: LogFormat) -> None:
    """Log to stderr, and exit 0 cleanly on SIGTERM, so that running jobs are requeued."""
    is_text = sys.stderr.isatty() if log_format is LogFormat.AUTO else log_format is LogFormat.TEXT
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=not is_text))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for package in ("core", "cascade", "registry", "service", "training"):
        logging.getLogger(f"everseg_{package}").setLevel(logging.INFO)
    logging.captureWarnings(True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))


def start_server_worker(log_format: LogFormat) -> None:
    """Set up a `serve --workers` child process the way `main` sets up the parent."""
    threadpool_limits(1, "blas")
    start_daemon(log_format)
