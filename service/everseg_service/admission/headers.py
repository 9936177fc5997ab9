"""Limits on a request's headers, which uvicorn would otherwise buffer without bound."""

import asyncio
from functools import partial
from http import HTTPStatus

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from everseg_core.statuses import Failure

MAX_HEAD_BYTES = 64 * 2**10
HEAD_SECONDS = 15


class BoundedProtocol(HttpToolsProtocol):
    """Limits the size and time of headers. Chunk extensions and trailers count as headers."""

    _held = 0
    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_head()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self.cycle is None or (self.cycle.response_complete and not self.cycle.more_body):
            self._await_head()  # Otherwise blank lines could keep the connection open.
        self._held += len(data)
        super().data_received(data)
        if self._held > MAX_HEAD_BYTES:
            self._refuse_size()

    def on_headers_complete(self) -> None:
        self._stop_waiting()
        self._held = 0
        if (
            len(self.url) + sum(len(name) + len(value) for name, value in self.headers)
            > MAX_HEAD_BYTES
        ):
            self._refuse_size()
            raise ValueError("too large")  # stops the parser
        super().on_headers_complete()

    def send_400_response(self, msg: str) -> None:
        if not self.transport.is_closing():
            super().send_400_response(msg)

    def on_body(self, body: bytes) -> None:
        self._held = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if self.cycle is not None:
            self.cycle.more_body = False  # uvicorn leaves it set if the answer came first

    def _await_head(self) -> None:
        if self._deadline is None:
            cause = f"the request's headers did not come within {HEAD_SECONDS} s"
            refuse = partial(self._refuse, HTTPStatus.REQUEST_TIMEOUT, cause, "headers_stalled")
            self._deadline = self.loop.call_later(HEAD_SECONDS, refuse)

    def _stop_waiting(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
            self._deadline = None

    def _refuse_size(self) -> None:
        cause = f"the request's headers are over the limit of {MAX_HEAD_BYTES >> 10} KiB"
        self._refuse(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, cause, "too_large")

    def _refuse(self, status: HTTPStatus, cause: str, code: str) -> None:
        if not self.transport.is_closing():
            body = Failure(error=cause, code=code).model_dump_json()
            self.transport.write(
                f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-type: application/json\r\n"
                f"content-length: {len(body)}\r\nconnection: close\r\n\r\n{body}".encode()
            )
            self.transport.close()
