"""One server's state, and the path that every protocol's inference takes through it."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Annotated, TypeVar

from fastapi import Depends, Request

from everseg_cascade.cascade import Cascade
from everseg_cascade.engine import Engine
from everseg_cascade.heads.cache import HeadCache
from everseg_cascade.images import Photo
from everseg_registry.loader import Loader
from everseg_registry.registry import Registry
from everseg_service.live import LiveRelease
from everseg_service.scheduler import Scheduler
from everseg_service.settings import Settings

T = TypeVar("T")


class Replica:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.registry = Registry.open(settings.registry)
        engine = Engine.open(self.registry.backbone(self.registry.release()), settings.hardware)
        self.engine = replace(engine, heads=HeadCache(settings.head_cache_bytes))
        self.live = LiveRelease(Loader(self.registry, self.engine))
        self.scheduler = Scheduler(engine.runtime.concurrency, settings.max_queue)
        self.engine.warm_up()

    async def infer(
        self,
        request: Request,
        read_image: Callable[[], Awaitable[bytes]],
        work: Callable[[Cascade, Photo], T],
        release: int | None = None,
    ) -> T:
        """Take a place in the queue, read the image, and do `work` on one release, off the loop."""

        def job() -> T:
            cascade = self.live.cascade(release)
            request.state.release = cascade.release
            return work(cascade, Photo.from_bytes(image, self.settings.limits))

        with self.scheduler.place():
            image = await read_image()
            return await self.scheduler.run(job)


async def _replica_of(request: Request) -> Replica:
    replica: Replica = request.app.state.replica
    return replica


ThisReplica = Annotated[Replica, Depends(_replica_of)]
