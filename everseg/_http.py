"""The client's connection: credentials, time-outs, retries, and statuses made into errors."""

import random
import socket
import time
from http import HTTPStatus
from itertools import count
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from everseg_core.errors import Error, ParameterError, UnavailableError
from everseg_core.statuses import STATUSES, Failure

M = TypeVar("M", bound=BaseModel)

_DEFAULT_TIMEOUT_SECONDS = 60
_KEEP_ALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}
"""TCP keep-alive, to notice a dead machine within a minute. Each OS has some of these."""
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 30
_SAFE_TO_RETRY = frozenset(["too_many_jobs"])
"""The 503 codes that guarantee nothing was changed, so that a retry is safe."""


class Connection:
    def __init__(
        self, url: str, token: str | None, api_key: str | None, timeout: float | None, retries: int
    ) -> None:
        if not url.lower().startswith(("http://", "https://")):
            raise ParameterError(f"a server's URL must start with http:// or https://, not {url!r}")
        self._timeout = _DEFAULT_TIMEOUT_SECONDS if timeout is None else timeout
        self._work_timeout = httpx.Timeout(self._timeout, read=timeout)
        try:
            self._http = httpx.Client(base_url=url)
        except httpx.InvalidURL as error:
            raise ParameterError(f"the server's URL is not valid: {error}") from error
        self._server = self._http.base_url.netloc.decode()
        self._admin_headers = _bearer(token)
        self._headers = _bearer(api_key or token)
        self._file_headers = _bearer(token or api_key)
        self._retries = retries

    def close(self) -> None:
        self._http.close()

    def ask(self, answer: type[M], method: str, path: str, **request: Any) -> M:
        """`send` a request, and parse the response as the model `answer`."""
        response = self.send(method, path, **request)
        try:
            return answer.model_validate_json(response.content)
        except ValidationError as error:
            raise _failure(response) from error

    def send(
        self,
        method: str,
        path: str,
        *,
        query: dict[str, Any] | None = None,
        repeatable: bool = True,
        **body: Any,
    ) -> httpx.Response:
        """Send a request. Only a `repeatable` (idempotent) one is retried after any 503."""
        headers = self._admin_headers if path.startswith("/v1/admin/") else self._headers
        # A server without API keys requires the admin token for class files.
        if path.endswith("/file"):
            headers = self._file_headers
        body["timeout"] = self._timeout if method == "GET" else self._work_timeout
        body["extensions"] = {"trace": _keep_alive}
        params = {name: value for name, value in (query or {}).items() if value is not None}

        def is_worth_another_try(response: httpx.Response) -> bool:
            if response.status_code != HTTPStatus.SERVICE_UNAVAILABLE:
                return False
            return repeatable or _failure(response).code in _SAFE_TO_RETRY

        try:
            for attempt in count():
                response = self._http.request(method, path, params=params, headers=headers, **body)
                if attempt >= self._retries or not is_worth_another_try(response):
                    break
                time.sleep(_retry_delay(response, attempt))
        except httpx.TimeoutException as error:
            cause = f"{self._server} did not answer within {self._timeout} s"
            raise UnavailableError(cause, code="timeout") from error
        except httpx.RequestError as error:
            cause = f"the connection to {self._server} failed: {error}"
            raise UnavailableError(cause, code="unreachable") from error
        if not response.is_success:
            raise _failure(response)
        return response


def _keep_alive(event: str, info: dict[str, Any]) -> None:
    """Turn on keep-alive from a trace hook, since a custom transport would ignore proxies."""
    if event == "connection.connect_tcp.complete":
        connection = info["return_value"].get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEP_ALIVE.items():
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _bearer(secret: str | None) -> dict[bytes, bytes]:
    # A secret read from a file ends in a newline, which httpx would refuse, quoting the secret.
    secret = (secret or "").strip()
    if not secret.isprintable():
        raise ParameterError("a token or key cannot hold control characters")
    return {b"Authorization": f"Bearer {secret}".encode()} if secret else {}


def _retry_delay(response: httpx.Response, attempt: int) -> float:
    """Seconds before a retry: exponential back-off with jitter, and at least `Retry-After`."""
    asked = response.headers.get("retry-after", "")
    seconds: float = max(int(asked) if asked.isdecimal() else 0, _FIRST_PAUSE * 2**attempt)
    return min(seconds, _LONGEST_PAUSE) * random.uniform(1, 1.5)


def _failure(response: httpx.Response) -> Error:
    kind = next((k for k, status in STATUSES.items() if status == response.status_code), Error)
    try:
        failure = Failure.model_validate_json(response.content)
    except ValidationError:  # A proxy's page, a redirect, or another program on that port.
        status = f"{response.status_code} {response.reason_phrase}"
        cause = f"{response.url.path} gave {status}, with a body that is not everseg's"
        return kind(cause, code="unexpected_answer")
    return kind(failure.error, code=failure.code)
