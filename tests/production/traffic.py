"""Clients that keep asking while something is done to the stack, and a check of every answer."""

import threading
from collections import defaultdict

from threadpoolctl import threadpool_limits

from everseg_cascade.engine import Engine
from everseg_cascade.inference import Inference
from everseg_cascade.networks.hardware import Hardware
from everseg_core.media.photo import Photo
from everseg_core.options import SegmentOptions
from everseg_registry.loader import Loader
from tests.support import CAT


class Repeating:
    """Calls `action` on some threads until the block ends, and keeps what it returns."""

    def __init__(self, action, threads=1, pause=0.0):
        self.results = []
        self._failures = []
        self._stop = threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat, args=(action, pause)) for _ in range(threads)
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()
        if self._failures:
            raise self._failures[0]

    def _repeat(self, action, pause):
        try:
            while not self._stop.is_set():
                self.results.append(action())
                self._stop.wait(pause)
        except Exception as error:
            self._failures.append(error)


def traffic(stack, clients=2, pause=0.0):
    image = CAT.read_bytes()
    return Repeating(lambda: stack.http.post("/v1/segment", content=image), clients, pause)


def audit(stack, answers):
    """Count failed answers, and those that differ at all from what their release gives alone."""
    by_release = defaultdict(list)
    for answer in answers:
        if answer.status_code == 200:
            by_release[int(answer.headers["Everseg-Release"])].append(answer.text)
    registry = stack.registry()
    engine = Engine.open(registry.backbone(registry.release()), Hardware())
    photo, options = Photo.from_path(CAT), SegmentOptions()
    mixed = 0
    with threadpool_limits(1, "blas"):
        features, loader = engine.encode(photo, options.patches), Loader(registry, lambda _: engine)
        for number, texts in sorted(by_release.items()):
            expected = loader.load(registry.release(number)).segment(
                Inference(photo.size, features), options
            )
            mixed += sum(text != expected.model_dump_json() for text in texts)
    failed = sum(answer.status_code != 200 for answer in answers)
    return {"answers": len(answers), "failed": failed, "mixed": mixed, "releases": len(by_release)}
