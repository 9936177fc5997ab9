"""The socket pair between the supervisor and one worker. It carries only file descriptors.

A descriptor is a client's connection, or a new pipe with one call on it. So calls never wait for
each other, a late reply cannot be mistaken for another, and a caller sees at once if the other
process dies.
"""

import socket
import struct
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from enum import Enum, auto
from multiprocessing.connection import Connection, Pipe
from typing import Any

from everseg_registry.notifications import Notifications, Topic

FOLLOW_SECONDS = 60
"""How long a change waits for a worker to load the new release."""

_CLIENT, _CALL = b"c", b"?"


class Call(Enum):
    FAILED = auto()
    """The worker cannot start, for the reason given."""
    JOIN = auto()
    """The worker must be told of every change from now on."""
    READY = auto()
    """The worker takes connections."""
    JOBS = auto()
    """The worker has changed the queue of jobs."""
    FOLLOW = auto()
    """Catch up with the registry. The supervisor passes this on to all workers."""
    METRICS = auto()
    """A worker replies with its own metrics, and the supervisor with the sum."""


class Link:
    def __init__(self, end: socket.socket) -> None:
        self.end = end
        self.is_open = True
        """False once the other process is known to have stopped receiving."""

    def hand_over(self, client: socket.socket) -> bool:
        """Pass a connection on. Return False if the other process is gone or too far behind."""
        return self._send(_CLIENT, client.fileno())

    def call(self, call: Call, *arguments: object, seconds: float = FOLLOW_SECONDS) -> Any:
        """The reply, or None if the other process dies or is late."""
        return call_all([self], call, *arguments, seconds=seconds).get(self)

    def receive(
        self,
        handlers: Mapping[Call, Callable[..., object]],
        adopt: Callable[[socket.socket], None] = socket.socket.close,
    ) -> bool:
        """Answer one call on a new thread, or `adopt` one connection. Return False once closed."""
        try:
            kind, descriptors, _, _ = socket.recv_fds(self.end, 1, 1)
        except ConnectionError:
            return False
        for descriptor in descriptors:
            if kind == _CLIENT:
                adopt(socket.socket(fileno=descriptor))
            else:
                arguments = (Connection(descriptor), handlers)
                threading.Thread(target=_answer, args=arguments, daemon=True).start()
        return bool(kind)

    def _send(self, kind: bytes, descriptor: int) -> bool:
        # Not `socket.send_fds`, which ignores its flags.
        rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", descriptor))
        try:
            self.end.sendmsg([kind], [rights], socket.MSG_DONTWAIT)
        except OSError as error:
            if isinstance(error, ConnectionError):
                self.is_open = False
            return False
        return True


def call_all(
    links: Iterable[Link], call: Call, *arguments: object, seconds: float
) -> dict[Link, Any]:
    """Call all at once, and return the replies that come within `seconds`."""
    deadline, pipes, replies = time.monotonic() + seconds, {}, {}
    for link in links:
        pipes[link], theirs = Pipe()
        with theirs:
            pipes[link].send((call, arguments))
            while not link._send(_CALL, theirs.fileno()):
                if not link.is_open or time.monotonic() > deadline:
                    break
                time.sleep(0.01)  # A burst of connections has filled the link.
    for link, pipe in pipes.items():
        with pipe, suppress(EOFError, OSError):
            if pipe.poll(max(deadline - time.monotonic(), 0)):
                replies[link] = pipe.recv()
    return replies


def relay(notifications: Notifications, topic: Topic, tell: Callable[[], object]) -> None:
    """Call `tell` after each of this process's notifications. Used when there is no Redis."""
    notified = threading.Event()
    notifications.listen(topic, notified, threading.Event())

    def run() -> None:
        while notified.wait():
            notified.clear()
            tell()

    threading.Thread(target=run, daemon=True).start()


def _answer(pipe: Connection, handlers: Mapping[Call, Callable[..., object]]) -> None:
    with pipe:
        call, arguments = pipe.recv()
        reply = handlers[call](*arguments)
        with suppress(ConnectionError):  # The caller has stopped waiting.
            pipe.send(reply)
