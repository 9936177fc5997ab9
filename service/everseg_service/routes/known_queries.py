"""Routes that cache parsed query strings. With a GPU, parsing is a tenth of a request's cost."""

from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any

from cachetools import LRUCache
from fastapi import Request, Response
from fastapi.routing import APIRoute

_MAX_QUERIES = 256
_MAX_QUERY_BYTES = 1024


class KnownQueryRoute(APIRoute):
    """A route that skips FastAPI's parsing for a query that it has seen before.

    The endpoint's arguments must be immutable and depend only on the query. It must check the API
    key itself, as `Replica.infer` does, and return a `Response`.
    """

    def __init__(
        self, path: str, endpoint: Callable[..., Awaitable[Response]], **rest: Any
    ) -> None:
        @wraps(endpoint)
        async def remembering(request: Request, **arguments: Any) -> Response:
            if len(query := request.scope["query_string"]) <= _MAX_QUERY_BYTES:
                _known(request)[request.scope["path"], query] = arguments
            return await endpoint(request, **arguments)

        super().__init__(path, remembering, **rest)

    def get_route_handler(self) -> Callable[[Request], Any]:
        parse_and_answer = super().get_route_handler()

        async def answer(request: Request) -> Any:
            arguments = _known(request).get((request.scope["path"], request.scope["query_string"]))
            if arguments is None:
                return await parse_and_answer(request)
            return await self.endpoint(request, **arguments)

        return answer


def _known(request: Request) -> LRUCache[tuple[str, bytes], dict[str, Any]]:
    """The app's cache of parsed queries. It is not global, since the arguments hold a replica."""
    state = request.app.state
    if not hasattr(state, "known_queries"):
        state.known_queries = LRUCache(_MAX_QUERIES)
    known: LRUCache[tuple[str, bytes], dict[str, Any]] = state.known_queries
    return known
