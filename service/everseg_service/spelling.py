"""Refusing misspelt query parameters, which would otherwise be ignored silently."""

from difflib import get_close_matches

from fastapi import Request

from everseg_core.errors import ParameterError


async def refuse_misspellings(request: Request) -> None:
    """Refuse near misses of known parameters. Others pass, since proxies add their own."""
    operations = request.app.openapi()["paths"][request.scope["route"].path_format]
    declared = operations[request.method.lower()].get("parameters", [])
    known = [parameter["name"] for parameter in declared if parameter["in"] == "query"]
    for name in request.query_params:
        if name not in known and (meant := get_close_matches(name.lower(), known, 1, 0.75)):
            raise ParameterError(f"there is no parameter {name!r}; did you mean {meant[0]!r}?")
