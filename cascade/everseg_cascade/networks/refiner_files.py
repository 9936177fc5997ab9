"""What a refiner is, and where its files are. Unlike running one, this needs no runtime."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from everseg_core.base_model import ImmutableModel
from everseg_core.errors import ParameterError


class RefinerSpec(ImmutableModel):
    name: str
    digest: str
    """Of the weights."""
    export_version: int


@dataclass(frozen=True)
class RefinerFiles:
    spec: RefinerSpec
    digests: Mapping[str, str]
    """The SHA-256 of each graph."""
    path: Callable[[str], Path]
    """Finds one of the graphs, so that none is fetched unless it is used."""


def no_refiner(release: int) -> ParameterError:
    message = f"release {release} has no refiner; `everseg upgrade` publishes one that has"
    return ParameterError(message, code="no_refiner")
