"""Images through the backbone, for training and evaluation: cached, and with progress."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from PIL import Image

from everseg_cascade.images.photo import Photo, naming
from everseg_cascade.networks.backbone import BackboneFiles
from everseg_cascade.networks.engine import Engine
from everseg_cascade.networks.features import View
from everseg_cascade.networks.hardware import Hardware
from everseg_training.cache import CachedRuntime
from everseg_training.progress import track_map


def cached_engine(backbone: BackboneFiles, hardware: Hardware) -> Engine:
    engine = Engine.open(backbone, hardware)
    return replace(engine, runtime=CachedRuntime(engine.runtime, engine.network))


def look_at_file(engine: Engine, path: Path, patches: int) -> tuple[Photo, View]:
    photo = Photo.from_path(path)
    with naming(path):
        return photo, engine.look(photo, patches)


def look_at_files(
    engine: Engine, paths: Sequence[Path], patches: int, description: str
) -> Iterable[View]:
    """As many at once as keep the runtime busy: one a core, or enough to fill a GPU's batches."""
    threads = engine.runtime.concurrency
    return track_map(lambda p: look_at_file(engine, p, patches)[1], paths, description, threads)


def look_at_image(engine: Engine, image: Image.Image, patches: int) -> View:
    """For crops, flips and other pictures that no file holds."""
    [features] = engine.runtime.run(engine.network.geometry.resize(image, patches)[None])
    return View(features, engine.reference)
