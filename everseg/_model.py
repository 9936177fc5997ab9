"""Segmenting and tagging in this process."""

import logging
import os
from collections.abc import Sequence
from functools import partial

from everseg._images import ImageLike, to_photo
from everseg._locations import locate
from everseg_cascade.cascade import Cascade
from everseg_cascade.classes.names import name_key
from everseg_cascade.errors import UnavailableError
from everseg_cascade.networks.engine import Engine
from everseg_cascade.networks.hardware import Hardware
from everseg_cascade.options import SegmentOptions, TagOptions
from everseg_cascade.results import Segmentation, Tags
from everseg_registry.follower import Follower
from everseg_registry.loader import Loader
from everseg_registry.registry import Registry
from everseg_registry.release import release_ref

logger = logging.getLogger(__name__)


class Model:
    """A registry, ready to answer. Like a server, it follows the newest release that is whole.

    Opened at an alias it follows that, and opened at a number it stays there. The arguments of
    its methods are the query parameters of the routes of those names.
    """

    def __init__(self, registry: Registry, release: int | str | None, hardware: Hardware) -> None:
        loader = Loader(registry, partial(Engine.open, hardware=hardware))
        which = None if release is None else release_ref(release)
        if isinstance(which, int):
            self._follower = Follower(registry, loader, start_on=registry.release(which))
        else:
            self._follower = Follower(registry, loader, alias=which)
        self._is_pinned = isinstance(which, int)
        self._reported: str | None = None

    @property
    def release(self) -> int:
        return self._current().release

    @property
    def classes(self) -> list[str]:
        return sorted((member.name for member in self._current().members), key=name_key)

    def segment(
        self,
        image: ImageLike,
        *,
        classes: Sequence[str] = (),
        threshold: float | None = None,
        min_confidence: float | None = None,
        max_heads: int | None = None,
        fusion: str = "arbiter",
        layer: str | None = None,
        detail: str = "standard",
    ) -> Segmentation:
        """The masks of the classes in `image`."""
        options = SegmentOptions.among(locals())
        return self._current().segment(to_photo(image), options)

    def tags(
        self,
        image: ImageLike,
        *,
        classes: Sequence[str] = (),
        threshold: float | None = None,
        min_confidence: float | None = None,
        top_k: int | None = None,
        tagger: str = "default",
        explain: bool = False,
        detail: str = "standard",
    ) -> Tags:
        """The classes present in `image`; with `top_k` or `classes`, absent ones too."""
        options = TagOptions.among(locals())
        return self._current().tags(to_photo(image), options)

    def _current(self) -> Cascade:
        try:
            if not self._is_pinned:
                self._follower.refresh()
        except UnavailableError as error:
            if str(error) != self._reported:
                number = self._follower.live.release.number
                logger.warning("staying on release %d: %s", number, error)
            self._reported = str(error)
        return self._follower.live.cascade


def open(
    registry: str | os.PathLike[str] | None = None,
    *,
    release: int | str | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> Model:
    """Open a registry: a folder, `s3://bucket/prefix`, or by default the one that `serve` uses."""
    return Model(Registry.open(locate(registry)), release, Hardware.checked(device, precision))
