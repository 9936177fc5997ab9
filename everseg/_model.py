"""Segmenting and tagging in this process."""

import logging
import os
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Literal, Unpack

from everseg._examples import examples_in
from everseg._export import exported
from everseg._images import ImageLike, as_photo, to_photo
from everseg._keywords import (
    InstanceKeywords,
    PromptKeywords,
    ReadingKeywords,
    SegmentKeywords,
    TagKeywords,
    keywords_of,
)
from everseg._locations import Paths, locate
from everseg._streams import streaming
from everseg._suggesting import suggest_among
from everseg.tracking.video import Tracking
from everseg_cascade.cascade import Cascade
from everseg_cascade.engine import Engine
from everseg_cascade.networks.hardware import Hardware, Precision
from everseg_core.answers import Instances, PromptedMasks, Segmentation, Tags
from everseg_core.errors import UnavailableError
from everseg_core.media.info import PhotoInfo
from everseg_core.names import name_key
from everseg_core.options import InstanceOptions, PromptOptions, Reading, SegmentOptions, TagOptions
from everseg_core.suggestions import Suggestions
from everseg_registry.examples.model import ExampleList
from everseg_registry.follower import Follower
from everseg_registry.loader import Loader
from everseg_registry.registry import Registry
from everseg_registry.release import release_ref

logger = logging.getLogger(__name__)


class Model:
    """Runs inference from a registry. Like a server, it follows the newest intact release.

    Opened at an alias, it follows the alias. Opened at a number, it stays on that release. Its
    methods take the query parameters of the routes with the same names. Given a list, a folder or a
    video, `segment`, `instances` and `tags` yield one answer for each image.
    """

    def __init__(self, registry: Registry, release: int | str | None, hardware: Hardware) -> None:
        self._registry = registry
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

    @streaming
    @keywords_of(SegmentOptions)
    def segment(self, image: ImageLike, **keywords: Unpack[SegmentKeywords]) -> Segmentation:
        """The masks of the classes in `image`."""
        options = SegmentOptions.among(keywords)
        return self._current().segment(to_photo(image, options), options)

    @streaming
    @keywords_of(InstanceOptions)
    def instances(self, image: ImageLike, **keywords: Unpack[InstanceKeywords]) -> Instances:
        """Each object in `image`, with counts."""
        options = InstanceOptions.among(keywords)
        return self._current().instances(to_photo(image, options), options)

    def track(
        self,
        video: str | os.PathLike[str],
        *,
        lines: Iterable[Sequence[float]] = (),
        stride: int = 1,
        **options: Any,
    ) -> Tracking:
        """Track a video's objects, and record when they cross `lines`, each (x1, y1, x2, y2).

        `options` are those of `instances`.
        """
        return Tracking(video, lines, stride, partial(self.instances, **options), self._concurrency)

    @keywords_of(PromptOptions, Reading)
    def prompt(self, image: ImageLike, **keywords: Unpack[PromptKeywords]) -> PromptedMasks:
        """Candidate masks for a box (x, y, width, height) or for points (x, y), best first."""
        options, reading = PromptOptions.among(keywords), Reading.among(keywords)
        return self._current().prompt(to_photo(image, reading), options)

    @streaming
    @keywords_of(TagOptions)
    def tags(self, image: ImageLike, **keywords: Unpack[TagKeywords]) -> Tags:
        """The classes present in `image`; with `top_k` or `classes`, absent ones too."""
        options = TagOptions.among(keywords)
        return self._current().tags(to_photo(image, options), options)

    @keywords_of(Reading)
    def suggest(
        self,
        name: str,
        paths: Paths,
        *,
        top: int = 20,
        detail: str | None = None,
        out: str | os.PathLike[str] | None = None,
        **keywords: Unpack[ReadingKeywords],
    ) -> Suggestions:
        """Pick the photos and video frames in `paths` that are most worth labelling for a class."""
        cascade, options = self._current(), SegmentOptions.checked(classes=name, detail=detail)
        cascade.check(options)
        kept = self._registry.examples(name).read().current

        return suggest_among(
            paths,
            partial(cascade.acquisition_score, name=name, detail=options.detail),
            {one.photo for one in kept if one.kind != "unlabelled"},
            top,
            self._concurrency,
            out,
            Reading.among(keywords),
        )

    def inspect(
        self, image: ImageLike, *, channels: Sequence[int | str] | int | str = ()
    ) -> PhotoInfo:
        """A file's size, pages, channels and pixel size."""
        return PhotoInfo.of(as_photo(image).read_as(Reading.checked(channels=channels)))

    def examples(
        self,
        name: str,
        *,
        out: str | os.PathLike[str] | None = None,
        forget: bool = False,
        batch: int | None = None,
        restore: int | None = None,
    ) -> ExampleList:
        """List a class's stored examples, after applying `restore`, `out` and `forget`.

        `restore` puts a set-aside batch back in use, `out` exports to a folder, and `forget`
        deletes. `batch` limits the export and the deletion to one batch.
        """
        return examples_in(self._registry, name, out, forget, batch, restore)

    def export(
        self,
        *names: str,
        format: Literal["everseg", "onnx"] = "everseg",
        without_router: bool = False,
        scale: float | None = None,
    ) -> bytes:
        """Export one class's file or, with `format="onnx"`, a model of these classes or all."""
        cascade, release = self._current(), self._follower.live.release
        precision = Precision(cascade.engine.runtime.precision)
        return exported(self._registry, release, names, format, precision, without_router, scale)

    @property
    def _concurrency(self) -> int:
        return self._follower.live.cascade.engine.runtime.concurrency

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
