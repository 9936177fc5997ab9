"""Segmenting and tagging in this process."""

import os
from collections.abc import Sequence

from everseg._images import ImageLike, to_photo
from everseg._locations import locate
from everseg_cascade.cascade import Cascade
from everseg_cascade.networks.engine import Engine
from everseg_cascade.networks.hardware import Hardware
from everseg_cascade.options import SegmentOptions, TagOptions
from everseg_cascade.results import Segmentation, Tags
from everseg_registry.loader import Loader
from everseg_registry.registry import Registry


class Model:
    """A registry, ready to answer. It follows the live release unless it was opened at one.

    The arguments of `segment` and `tags` are the query parameters of the routes of those names.
    """

    def __init__(self, registry: Registry, release: int | None, hardware: Hardware) -> None:
        first = registry.release(release)
        self._loader = Loader(registry, Engine.open(registry.backbone(first), hardware))
        self._follows = release is None
        self._cascade = self._loader.load(first)

    @property
    def release(self) -> int:
        return self._current().release

    @property
    def classes(self) -> list[str]:
        return [member.name for member in self._current().members]

    def segment(
        self,
        image: ImageLike,
        *,
        classes: Sequence[str] = (),
        threshold: float | None = None,
        max_heads: int | None = None,
        fusion: str = "arbiter",
        layer: str | None = None,
        detail: str = "standard",
    ) -> Segmentation:
        """The masks of the classes in `image`."""
        options = SegmentOptions.checked(
            classes=classes,
            threshold=threshold,
            max_heads=max_heads,
            fusion=fusion,
            layer=layer,
            detail=detail,
        )
        return self._current().segment(to_photo(image), options)

    def tags(
        self,
        image: ImageLike,
        *,
        classes: Sequence[str] = (),
        threshold: float | None = None,
        top_k: int | None = None,
        tagger: str = "default",
        explain: bool = False,
        detail: str = "standard",
    ) -> Tags:
        """The classes present in `image`; with `top_k` or `classes`, absent ones too."""
        options = TagOptions.checked(
            classes=classes,
            threshold=threshold,
            top_k=top_k,
            tagger=tagger,
            explain=explain,
            detail=detail,
        )
        return self._current().tags(to_photo(image), options)

    def _current(self) -> Cascade:
        registry = self._loader.registry
        if self._follows and registry.latest() != self._cascade.release:
            self._cascade = self._loader.load(registry.release())
        return self._cascade


def open(
    registry: str | os.PathLike[str] | None = None,
    *,
    release: int | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> Model:
    """Open a registry: a folder, `s3://bucket/prefix`, or by default the one that `serve` uses."""
    return Model(Registry.open(locate(registry)), release, Hardware.checked(device, precision))
