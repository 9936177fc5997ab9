"""What is done to each image, in this process or on a cluster's workers."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from everseg.bulk.sources import Source
from everseg_cascade.errors import Error
from everseg_cascade.images.drawing import png
from everseg_cascade.networks.engine import Engine
from everseg_cascade.networks.hardware import Hardware
from everseg_cascade.options import SegmentOptions
from everseg_cascade.parallel import map_ahead
from everseg_registry.loader import Loader
from everseg_registry.registry import Registry


@dataclass(frozen=True)
class BulkSettings:
    registry: str
    release: int
    options: SegmentOptions
    hardware: Hardware
    pictures: Mapping[str, str | None] = field(default_factory=dict)
    """By the end of its file name: the layer of each label map, and None for the overlay."""


@dataclass(frozen=True)
class BulkTask:
    source: Source
    known: str | None = None
    """The answer of an earlier run, if it still holds."""


@dataclass(frozen=True)
class BulkResult:
    task: BulkTask
    answer: str = ""
    """As /v1/segment sends it."""
    pictures: Mapping[str, bytes] = field(default_factory=dict)
    error: Error | None = None


class Segmenter:
    def __init__(self, job: BulkSettings) -> None:
        self._job = job
        registry = Registry.open(job.registry)
        release = registry.release(job.release)
        self._cascade = Loader(registry, partial(Engine.open, hardware=job.hardware)).load(release)

    def answer(self, tasks: Iterable[BulkTask]) -> Iterator[BulkResult]:
        """One outcome a task, in order."""
        return map_ahead(self._answer, tasks, self._cascade.engine.runtime.concurrency)

    def _answer(self, task: BulkTask) -> BulkResult:
        if task.known is not None:
            return BulkResult(task, task.known)
        try:
            photo = task.source.photo()
            features = self._cascade.engine.encode(photo, self._job.options.patches)
        except Error as error:
            return BulkResult(task, error=error)
        # From here on an error is not this image's fault, and would come again with the next.
        answer = self._cascade.segment_features(features, photo.size, self._job.options).of(photo)
        pictures = {
            ending: png(self._cascade.label_image(answer, layer) if layer else answer.overlay())
            for ending, layer in self._job.pictures.items()
        }
        return BulkResult(task, answer.model_dump_json(), pictures)
