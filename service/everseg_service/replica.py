"""One server's state, and the path that every protocol's inference takes through it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Annotated, TypeVar

import cv2
from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from PIL import Image
from starlette.requests import ClientDisconnect
from threadpoolctl import threadpool_limits

from everseg_cascade.cascade import Cascade
from everseg_cascade.engine import Engine
from everseg_cascade.heads.cache import HeadCache
from everseg_cascade.inference import Inference, Observation
from everseg_cascade.networks.backbone import BackboneFiles
from everseg_cascade.networks.hardware import Device
from everseg_cascade.workload import Workload
from everseg_core.errors import Error, UnavailableError
from everseg_core.media.photo import Photo
from everseg_core.media.stamps import AS_IT_IS
from everseg_core.options import DEFAULT_PATCHES, Reading
from everseg_registry.jobs.queue import JobQueue
from everseg_registry.notifications import Notifications
from everseg_registry.registry import Registry
from everseg_registry.release import ReleaseRef
from everseg_registry.stores import open_store
from everseg_service.admission.scheduler import LARGE_PIXELS, SLOW_PASSES, Scheduler
from everseg_service.admission.uploads import UploadMemory
from everseg_service.live import LiveRelease
from everseg_service.monitoring.class_metrics import ClassMetrics, doubtful_in
from everseg_service.monitoring.collecting import PhotoCollector
from everseg_service.monitoring.metrics import Metrics
from everseg_service.settings import Settings
from everseg_service.tokens import check_key

T = TypeVar("T")


class Replica:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.metrics = Metrics()
        self.heads = HeadCache(settings.head_cache_bytes)
        self.registry = Registry(open_store(settings.registry), Notifications(settings.redis))
        self.jobs = JobQueue(self.registry)
        self.live = LiveRelease(self.registry, self._open_engine, settings.follow)
        self.live.current.runner.warm_up()
        self._changes = ThreadPoolExecutor(1, "changes")
        self.uploads = UploadMemory(settings.upload_memory_bytes)
        self.scheduler = Scheduler(
            self.live.current.engine.runtime.concurrency,
            settings.max_queue,
            settings.deadline,
        )
        self._classes = ClassMetrics(lambda: self.live.current)
        self._collector = PhotoCollector(self.registry, settings.collect, settings.limits)
        self.metrics.add(self._classes)
        self.metrics.add(self._collector)
        self._device_fault: str | None = None
        self.on_device_failure: Callable[[], None] = lambda: None

    async def infer(
        self,
        request: Request,
        read_image: Callable[[], Awaitable[bytes]],
        work: Callable[[Cascade, Inference], T],
        release: ReleaseRef | None = None,
    ) -> T:
        """Check the key, read the image, wait in the queue, and do `work` on one release.

        The request joins the queue only once its image has arrived, so slow clients block nobody.
        """
        check_key(request, self.settings)
        reading = _reading_in(request)
        self.scheduler.check_room()
        image = await read_image()
        request.state.allowance.grow_to(len(image))

        scheduler = self.scheduler

        def admit(workload: Workload) -> None:
            advice = "`everseg predict` takes more, `serve --max-tiles` raises it, and "
            workload.check(self.settings.max_tiles, advice)
            if workload.passes > SLOW_PASSES:
                scheduler.enter(place, scheduler.tiled)

        def answer() -> T:
            started, photo = time.perf_counter(), Photo.from_bytes(image, self.settings.limits)
            photo = photo.read_as(reading)
            inference = Inference(photo, None, admit, partial(scheduler.checkpoint, place))
            inference.seconds["queue"] = started - queued
            if photo.size.width * photo.size.height > LARGE_PIXELS:
                with inference.timed("queue"):
                    scheduler.enter(place, scheduler.large)
            cascade = pinned or self.live.current
            request.state.release = cascade.release
            with self._detecting_gpu_failure(cascade):
                result = work(cascade, inference)
            if inference.observation and cascade is self.live.current:
                with inference.timed("watch"):
                    self._watch(inference.observation, photo)
            self.metrics.spent(inference.seconds)
            request.state.stages.update(inference.seconds)
            return result

        async with scheduler.place(partial(_wait_for_disconnect, request)) as place:
            queued = time.perf_counter()
            # Not on an inference thread, which a slow registry would hold up.
            pinned = (
                None if release is None else await run_in_threadpool(self.live.cascade, release)
            )
            return await scheduler.run(place, answer)

    async def change(self, work: Callable[[], T]) -> T:
        """Run a registry change on the one change thread, and wait until it is served here.

        Parallel changes would only race for the next release. The allocator would also keep an
        arbiter's worth of memory for every thread that had ever fitted one.
        """

        def change_and_follow() -> T:
            result = work()
            self.live.follow_change()
            return result

        return await asyncio.get_running_loop().run_in_executor(self._changes, change_and_follow)

    def check_device(self) -> None:
        if self._device_fault is not None:
            message = f"the GPU has failed, and the server must be restarted: {self._device_fault}"
            raise UnavailableError(message, code="device_failed")

    def close(self) -> None:
        self.scheduler.close()
        self._collector.close()

    def _watch(self, seen: Observation, photo: Photo) -> None:
        doubtful = doubtful_in(seen)
        if self.settings.collect:
            # Collect every anomaly too, since it is a defect that nobody has labelled yet.
            found = (
                m for m, (_, is_there) in seen.judgements.items() if m.has_anomaly_head and is_there
            )
            learned = {one.name: one.file.card.channels for one in (*doubtful, *found)}
            # An answer about other channels would teach the class the wrong picture.
            if names := sorted(
                name for name, own in learned.items() if not (own and photo.shows_other_than(own))
            ):
                self._collector.offer(photo, names)
        self._classes.add(seen, doubtful)

    @contextmanager
    def _detecting_gpu_failure(self, cascade: Cascade) -> Iterator[None]:
        """After an unexpected error, run a test pass to see whether the CUDA context is dead."""
        try:
            yield
        except Exception as error:
            engine = cascade.engine
            if engine.runtime.device == Device.CUDA and not isinstance(
                error, Error | ClientDisconnect
            ):
                try:
                    engine.encode_image(DEFAULT_PATCHES, Image.new("RGB", (4, 3)))
                except Exception as fault:
                    self._device_fault = str(fault)
                    self.on_device_failure()
            raise

    def _open_engine(self, backbone: BackboneFiles) -> Engine:
        engine = Engine.open(backbone, self.settings.hardware)
        engine.warm_up()
        if engine.on_device:  # Concurrent requests fill the cores, so thread pools would only spin.
            cv2.setNumThreads(1)
            threadpool_limits(1, "blas")
        return replace(engine, heads=self.heads)


def _reading_in(request: Request) -> Reading:
    """Parse `channels` and `value_range`, which every route that takes a photo accepts."""
    query = request.scope["query_string"]
    if b"channels" not in query and b"value_range" not in query:
        return AS_IT_IS
    return Reading.among({key: request.query_params.getlist(key) for key in Reading.model_fields})


async def _wait_for_disconnect(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


async def _replica_of(request: Request) -> Replica:
    replica: Replica = request.app.state.replica
    return replica


ThisReplica = Annotated[Replica, Depends(_replica_of)]
