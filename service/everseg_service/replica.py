"""One server's state, and the path that every protocol's inference takes through it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Annotated, TypeVar

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool

from everseg_cascade.cascade import Cascade
from everseg_cascade.classes.heads.cache import HeadCache
from everseg_cascade.images.photo import Photo
from everseg_cascade.networks.backbone import BackboneFiles
from everseg_cascade.networks.engine import Engine
from everseg_registry.jobs.queue import JobQueue
from everseg_registry.notifications import Notifications
from everseg_registry.registry import Registry
from everseg_registry.release import ReleaseRef
from everseg_registry.stores import open_store
from everseg_service.admission.scheduler import LARGE_PIXELS, Scheduler
from everseg_service.admission.uploads import UploadMemory
from everseg_service.live import LiveRelease
from everseg_service.metrics import Metrics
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
        self._changes = ThreadPoolExecutor(1, "changes")
        self.uploads = UploadMemory(settings.upload_memory_bytes)
        self.scheduler = Scheduler(
            self.live.current.engine.runtime.concurrency,
            settings.max_queue,
            settings.deadline_seconds,
        )

    async def infer(
        self,
        request: Request,
        read_image: Callable[[], Awaitable[bytes]],
        work: Callable[[Cascade, Photo], T],
        release: ReleaseRef | None = None,
    ) -> T:
        """Check the key, read the image, wait in the queue, and do `work` on one release.

        A place in the queue is taken only once the image is here, so slow clients hold none.
        """
        check_key(request, self.settings)
        self.scheduler.check_room()
        image = await read_image()
        request.state.allowance.grow_to(len(image))

        def answer(photo: Photo) -> T:
            self.metrics.spent("queue", time.perf_counter() - queued)
            cascade = pinned or self.live.current
            request.state.release = cascade.release
            return work(cascade, photo)

        def answer_unless_large() -> tuple[T] | Photo:
            photo = Photo.from_bytes(image, self.settings.limits)
            large = photo.size.width * photo.size.height > LARGE_PIXELS
            return photo if large else (answer(photo),)

        async with self.scheduler.place(partial(_hang_up, request)) as place:
            queued = time.perf_counter()
            # Not on an inference thread, which a slow registry would hold up.
            pinned = (
                None if release is None else await run_in_threadpool(self.live.cascade, release)
            )
            result = await self.scheduler.run(place, answer_unless_large)
            if isinstance(result, Photo):
                return await self.scheduler.run_large(place, partial(answer, result))
            return result[0]

    async def change(self, work: Callable[[], T]) -> T:
        """Changes take turns on one thread, and end once this replica has followed them.

        At once they would only race each other for the next release, and the allocator would keep
        an arbiter's worth of memory for every thread that had ever fitted one.
        """

        def change_and_follow() -> T:
            result = work()
            self.live.catch_up()
            return result

        return await asyncio.get_running_loop().run_in_executor(self._changes, change_and_follow)

    def _open_engine(self, backbone: BackboneFiles) -> Engine:
        engine = Engine.open(backbone, self.settings.hardware)
        engine.warm_up()
        return replace(engine, heads=self.heads, stage=self.metrics.stage)


async def _hang_up(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


async def _replica_of(request: Request) -> Replica:
    replica: Replica = request.app.state.replica
    return replica


ThisReplica = Annotated[Replica, Depends(_replica_of)]
