"""The option models as command-line flags. A model owns each one's type, default and help."""

import inspect
from collections.abc import Callable, Collection
from enum import Enum
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from typer import Option

from everseg_core.options import Arguments

F = TypeVar("F", bound=Callable[..., None])

_SINGULAR = {"classes": "class", "api_keys": "api_key", "allowed_hosts": "allowed_host"}
_COMMA_SEPARATED = {"channels": "A[,B[,C]]", "value_range": "LOW,HIGH"}
"""These lists are one comma-separated value, in the form shown. Other lists repeat the flag."""


def flag(model: type[Arguments], name: str, *, env: bool = False, **overrides: Any) -> Any:
    """Typer's option for one field. With `env`, the variable `EVERSEG_<FLAG>` sets it too."""
    field, word = model.model_fields[name], _SINGULAR.get(name, name)
    text = " ".join(str(field.description).split())
    is_repeatable = model.is_list(name) and name not in _COMMA_SEPARATED
    low, high = (
        next((getattr(rule, bound) for rule in field.metadata if hasattr(rule, bound)), None)
        for bound in ("ge", "le")
    )
    settings: dict[str, Any] = {
        "help": f"{text} Repeatable." if is_repeatable else text,
        "envvar": f"EVERSEG_{word.upper()}" if env else None,
        "metavar": _COMMA_SEPARATED.get(name),
        "min": low,
        "max": None if low is None else high,
    }
    return Option(f"--{word.replace('_', '-')}", **settings | overrides)


def flags_of(
    model: type[Arguments], *only: str, without: Collection[str] = (), env: bool = False
) -> Callable[[F], F]:
    """Give a command a flag for each field, or `only` for some. They arrive in its `**flags`."""

    def parameter(name: str) -> inspect.Parameter:
        field = model.model_fields[name]
        kind = str if name in _COMMA_SEPARATED else _flag_type(field.annotation)
        return inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None if model.is_list(name) else field.default,
            annotation=Annotated[kind, flag(model, name, env=env)],
        )

    def decorate(command: F) -> F:
        added = [parameter(name) for name in only or model.model_fields if name not in without]
        own = [
            one.replace(kind=one.KEYWORD_ONLY)
            for one in inspect.signature(command).parameters.values()
            if one.kind is not one.VAR_KEYWORD
        ]
        command.__signature__ = inspect.Signature([*added, *own])  # type: ignore[attr-defined]
        return command

    return decorate


def _flag_type(annotation: Any) -> Any:
    """The type that Typer parses a field as. The model validates the rest."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin in (Annotated, Union, UnionType):
        return _flag_type(parts[0])
    if origin is tuple:
        return list[_flag_type(parts[0])]  # type: ignore[misc]
    return annotation if origin is Literal or issubclass(annotation, int | float | Enum) else str
