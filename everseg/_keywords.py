"""The option models as keyword arguments of the Python API.

A model owns each option's default, bounds and help. The dictionaries here add only the loose types
that a caller may pass, since a type checker cannot derive those.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypedDict, TypeVar, cast, get_args, get_type_hints

from everseg_core.options import Arguments

F = TypeVar("F", bound=Callable[..., Any])


class ReadingKeywords(TypedDict, total=False):
    channels: Sequence[int | str] | int | str
    value_range: Sequence[float] | str


class _InferenceKeywords(ReadingKeywords, total=False):
    classes: Sequence[str]
    threshold: float | None
    min_confidence: float | None
    detail: str | None
    scale: float | None


class _MaskKeywords(_InferenceKeywords, total=False):
    max_heads: int | None
    layer: str | None
    min_area: int | None
    measure: bool
    pixel_size: float | None


class SegmentKeywords(_MaskKeywords, total=False):
    fusion: str
    refine: bool


class InstanceKeywords(_MaskKeywords, total=False):
    max_objects: int
    doubtful: bool


class TagKeywords(_InferenceKeywords, total=False):
    top_k: int | None
    tagger: str
    explain: bool


class PromptKeywords(ReadingKeywords, total=False):
    box: Sequence[float] | None
    point: Sequence[float] | Sequence[Sequence[float]]
    not_point: Sequence[float] | Sequence[Sequence[float]]


class LearnKeywords(ReadingKeywords, total=False):
    classes: Sequence[str]
    split: str | None
    max_images: int | None
    seed: int | None
    layer: str | None
    replace: bool
    add: bool
    force: bool
    quick: bool
    masks_from_boxes: bool
    format: str | None
    method: str | None
    head: str | None
    without: Sequence[str]
    replay: int
    detail: str | None
    skip_bad: bool
    dry_run: bool
    note: str
    if_release: int | None


def keywords_of(*models: type[Arguments]) -> Callable[[F], F]:
    """List the models' fields in a function's signature and docstring. Refuse other keywords."""
    fields = {name: field for model in models for name, field in model.model_fields.items()}

    def decorate(function: F) -> F:
        signature = inspect.signature(function)
        *own, keywords = signature.parameters.values()
        types = get_type_hints(*get_args(keywords.annotation))
        added = [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=types[name]
            )
            for name, field in fields.items()
        ]
        positional = function.__code__.co_argcount
        signature = signature.replace(parameters=[*own[:positional], *added, *own[positional:]])

        @wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Any:
            if unknown := kwargs.keys() - signature.parameters.keys():
                name = function.__qualname__
                raise TypeError(f"{name}() got an unexpected keyword argument {min(unknown)!r}")
            return function(*args, **kwargs)

        lines = (f"{name}: {field.description}" for name, field in fields.items())
        checked.__doc__ = "\n".join([inspect.getdoc(function) or "", "", *lines])
        checked.__signature__ = signature  # type: ignore[attr-defined]
        return cast(F, checked)

    return decorate
