"""Answering each image of a bulk run, in this process or on a cluster's workers."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from PIL import Image
from pydantic_core import to_json

from everseg.bulk.sources import Source
from everseg.tracking.lines import Line
from everseg.tracking.tracks import TrackedFrame
from everseg_cascade.engine import Engine
from everseg_cascade.inference import Inference
from everseg_cascade.networks.hardware import Hardware
from everseg_core.answers import Instances, MaskAnswer, Segmentation
from everseg_core.drawing.pictures import cutout, png
from everseg_core.errors import Error, TooLargeError
from everseg_core.media.geotiff import georeferenced
from everseg_core.media.photo import Photo
from everseg_core.names import file_stem, name_key
from everseg_core.options import InstanceOptions, SegmentOptions, TagOptions
from everseg_core.parallel import map_ahead
from everseg_registry.loader import Loader
from everseg_registry.registry import Registry

OVERLAY = ".overlay.png"
CUTOUT = ".cutout.png"
CUTOUTS = ".cutouts"
OBJECTS = ".objects.png"
GEOTIFF = ".tif"


@dataclass(frozen=True)
class BulkSettings:
    registry: str
    release: int
    options: SegmentOptions | InstanceOptions
    hardware: Hardware
    pictures: Mapping[str, str | None] = field(default_factory=dict)
    """The pictures to write, by file name ending: a label map's layer, or None for others."""
    lines: tuple[Line, ...] | None = None
    """The counting lines. None for a run that does not track."""

    def pictures_of(self, source: Source) -> dict[str, str | None]:
        """The pictures to write for `source`. A frame's overlay goes into a video instead."""
        return {
            e: layer for e, layer in self.pictures.items() if not (source.frame and e == OVERLAY)
        }

    def photo_of(self, source: Source) -> Photo:
        return source.photo().read_as(self.options)

    def read(self, answer: str) -> MaskAnswer:
        kind = Instances if isinstance(self.options, InstanceOptions) else Segmentation
        return kind.model_validate_json(answer)


@dataclass(frozen=True)
class BulkTask:
    source: Source
    known: str | None = None
    """The answer of an earlier run, if it is still valid."""


@dataclass(frozen=True)
class BulkResult:
    task: BulkTask
    answer: str = ""
    """The route's JSON, plus `tags`: the tag-only classes that are present."""
    pictures: Mapping[str, bytes] = field(default_factory=dict)
    error: Error | None = None
    is_earlier: bool = False
    """Whether this is an earlier run's result, which this run only adds to its listings."""
    tracked: TrackedFrame | None = None


class Segmenter:
    def __init__(self, job: BulkSettings) -> None:
        self._job = job
        registry = Registry.open(job.registry)
        release = registry.release(job.release)
        self._cascade = Loader(registry, partial(Engine.open, hardware=job.hardware)).load(release)

        self._cascade.check(job.options)
        members, named = self._cascade.members, set(map(name_key, job.options.classes))
        tag_only = [member.name for member in members if not member.has_head]
        self._tag_only = [name for name in tag_only if not named or name_key(name) in named]

    def answer(self, tasks: Iterable[BulkTask]) -> Iterator[BulkResult]:
        """Yield one result for each task, in order."""
        return map_ahead(self._answer, tasks, self._cascade.engine.runtime.concurrency)

    def _answer(self, task: BulkTask) -> BulkResult:
        if task.known is not None:
            return BulkResult(task, task.known)
        try:
            inference = Inference(self._job.photo_of(task.source))
            self._cascade.runner.run(inference, self._job.options.patches)
        except Error as error:
            return BulkResult(task, error=error)
        try:
            return self._segment(task, inference)
        # Other errors would recur on every image, so they end the run.
        except TooLargeError as error:
            return BulkResult(task, error=error)

    def _segment(self, task: BulkTask, inference: Inference) -> BulkResult:
        cascade, options = self._cascade, self._job.options
        answer: MaskAnswer = (
            cascade.instances(inference, options)
            if isinstance(options, InstanceOptions)
            else cascade.segment(inference, options)
        )
        fields = answer.model_dump(mode="json")
        if self._tag_only:
            cut = None if isinstance(options, InstanceOptions) else options.min_confidence
            asked = TagOptions.among(dict(options, classes=self._tag_only, min_confidence=cut))
            tags = cascade.tags(inference, asked).tags
            fields["tags"] = [t.label for t in tags if t.present and t.label in self._tag_only]
        pictures = dict(self._pictures(answer, task.source, inference.photo))
        return BulkResult(task, to_json(fields).decode(), pictures)

    def _pictures(
        self, answer: MaskAnswer, source: Source, photo: Photo
    ) -> Iterator[tuple[str, bytes]]:
        for ending, layer in self._job.pictures_of(source).items():
            if layer is not None or ending == OBJECTS:
                labels = self._cascade.label_image(answer, layer) if layer else _numbered(answer)
                yield ending, png(labels)
                if placed := georeferenced(labels, photo):
                    yield ending.removesuffix(".png") + GEOTIFF, placed
            else:
                yield ending, png(answer.overlay() if ending == OVERLAY else answer.cutout())
        if CUTOUT in self._job.pictures and isinstance(answer, Instances):
            image = photo.decode()
            for number, one in enumerate(answer.instances, 1):
                x, y, width, height = one.bbox
                part = image.crop((x, y, x + width, y + height))
                picture = cutout(part, [one.rle.crop().mask])
                yield f"{CUTOUTS}/{number}-{file_stem(one.label)}.png", png(picture)


def _numbered(answer: MaskAnswer) -> Image.Image:
    assert isinstance(answer, Instances)
    if (numbers := answer.object_map()).itemsize > 2:
        raise TooLargeError(
            f"its {len(answer.instances):,} objects cannot be numbered in a PNG's 16 bits: "
            "lower --max-objects, or leave out --format objects"
        )
    return Image.fromarray(numbers)
