"""Letting one method take a single image or many."""

import io
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast, overload

import numpy as np

from everseg._images import ImageLike
from everseg.bulk.sources import Source, list_sources
from everseg_core.answers import Answer
from everseg_core.errors import Error
from everseg_core.media.photo import naming
from everseg_core.media.video import is_video
from everseg_core.parallel import map_ahead

P = ParamSpec("P")
A = TypeVar("A", bound=Answer)
A_co = TypeVar("A_co", bound=Answer, covariant=True)

logger = logging.getLogger(__name__)


class OneOrMany(Protocol[P, A_co]):
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, image: ImageLike, *args: P.args, **kwargs: P.kwargs
    ) -> A_co: ...

    @overload
    def __call__(
        self, image: Iterable[ImageLike], *args: P.args, **kwargs: P.kwargs
    ) -> Iterator[A_co]: ...


def streaming(method: Callable[Concatenate[Any, ImageLike, P], A]) -> OneOrMany[P, A]:
    """Let `method` also take a list, a folder or a video, and then yield answers in order."""

    @wraps(method)
    def one_or_many(self: Any, image: Any, *args: Any, **kwargs: Any) -> A | Iterator[A]:
        if not _is_many(image):
            return method(self, image, *args, **kwargs)
        given = [image] if isinstance(image, str | os.PathLike) else image
        return answers_to(
            _items(given), lambda i: method(self, i, *args, **kwargs), self._concurrency
        )

    return cast(OneOrMany[P, A], one_or_many)


def answers_to(
    items: Iterable[ImageLike | Source | Error], ask: Callable[[Any], A], threads: int
) -> Iterator[A]:
    """Yield each item's answer. A damaged video frame is logged and skipped; other faults raise."""

    def answer(item: ImageLike | Source | Error) -> A | None:
        if isinstance(item, Error):
            raise item
        if not isinstance(item, Source):
            return ask(item)
        if item.frame is not None and item.fault is not None:
            logger.warning("%r: %s", item.name, item.fault)
            return None
        with naming(item.name):
            return ask(item.photo()).for_file(item.name, item.position)

    return (one for one in map_ahead(answer, items, threads) if one is not None)


def _is_many(image: object) -> bool:
    if isinstance(image, str | os.PathLike):
        return bool(image) and (os.path.isdir(image) or is_video(Path(image)))  # noqa: PTH112
    is_one = isinstance(image, bytes | bytearray | memoryview | np.ndarray | io.IOBase)
    return isinstance(image, Iterable) and not is_one


def _items(images: Iterable[ImageLike]) -> Iterator[ImageLike | Source | Error]:
    """Expand paths into sources. Errors are yielded in order, so earlier answers still arrive."""
    for image in images:
        if isinstance(image, str | os.PathLike):
            try:
                yield from list_sources([os.fspath(image)])
            except Error as error:
                yield error
        else:
            yield image
