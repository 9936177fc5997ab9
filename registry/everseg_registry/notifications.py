"""Notifications of changes. They only reduce latency, since listeners also poll the registry."""

import logging
import os
import threading
import time
from enum import StrEnum

from everseg_core.errors import ParameterError

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 0.5
_PING_SECONDS = 5


class Topic(StrEnum):
    RELEASES = "everseg:releases"
    JOBS = "everseg:jobs"


class Notifications:
    """Notifies this process and, if a Redis `url` is given, all others."""

    def __init__(self, url: str | None = None) -> None:
        self._events: dict[Topic, list[threading.Event]] = {topic: [] for topic in Topic}
        self._redis = None
        self.connected = False
        """Whether this process is subscribed to Redis now."""
        if url:
            import redis
            from redis.backoff import NoBackoff
            from redis.retry import Retry

            try:
                self._redis = redis.Redis.from_url(
                    url,
                    socket_timeout=_TIMEOUT_SECONDS,
                    socket_connect_timeout=_TIMEOUT_SECONDS,
                    health_check_interval=_PING_SECONDS,
                    # One more try, for a connection that a restart of Redis has broken.
                    retry=Retry(NoBackoff(), 1, (redis.ConnectionError,)),
                )
            except ValueError:
                # The parser's message may quote a password.
                raise ParameterError("the Redis URL must be like redis://host:6379/0") from None

    @classmethod
    def from_environment(cls) -> "Notifications":
        return cls(os.environ.get("EVERSEG_REDIS"))

    def send(self, topic: Topic) -> None:
        for event in self._events[topic]:
            event.set()
        if self._redis is not None:
            import redis

            try:
                self._redis.publish(topic.value, b"")
            except redis.RedisError as error:
                logger.warning(
                    "Redis is unreachable, so other processes will find this change by polling: %s",
                    error,
                )

    def listen(self, topic: Topic, event: threading.Event, stop: threading.Event) -> None:
        """Set `event` at each notification from now until `stop` is set."""
        self._events[topic].append(event)
        if self._redis is not None:
            threading.Thread(target=self._subscribe, args=(topic, event, stop), daemon=True).start()

    def _subscribe(self, topic: Topic, event: threading.Event, stop: threading.Event) -> None:
        import redis

        assert self._redis is not None
        reported = False
        while not stop.is_set():
            try:
                with self._redis.pubsub() as subscription:
                    subscription.subscribe(topic.value)
                    ping_at = 0.0
                    while not stop.is_set():
                        # Wake on the confirmation too: messages may have been missed.
                        if subscription.get_message(timeout=1):
                            self.connected, reported = True, False
                            event.set()
                        if time.monotonic() >= ping_at:  # A frozen server keeps its sockets open.
                            self._redis.ping()
                            ping_at = time.monotonic() + _PING_SECONDS
            except redis.RedisError as error:
                if not reported:
                    logger.warning(
                        "Redis is unreachable, so changes are found by polling: %s", error
                    )
                self.connected, reported = False, True
                stop.wait(1)
