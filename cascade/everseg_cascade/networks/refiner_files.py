"""The refiner's description and files. Importing this needs no runtime."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from everseg_core.base_model import ImmutableModel
from everseg_core.errors import ParameterError


class RefinerSpec(ImmutableModel):
    name: str
    digest: str
    """A hash of the weights."""
    export_version: int


@dataclass(frozen=True)
class RefinerFiles:
    spec: RefinerSpec
    digests: Mapping[str, str]
    """The SHA-256 of each graph."""
    path: Callable[[str], Path]
    """Returns a graph's path on demand, so that unused graphs are never fetched."""


def no_refiner(release: int) -> ParameterError:
    message = f"release {release} has no refiner; `everseg upgrade` adds one"
    return ParameterError(message, code="no_refiner")
