"""Images through the backbone, for training and evaluation: cached, and with progress.

Classes learn from the exact graph. Evaluation uses the graph that serves.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from PIL import Image

from everseg_cascade.engine import Engine
from everseg_cascade.features import Features
from everseg_cascade.networks.backbone import BackboneFiles
from everseg_cascade.networks.hardware import Hardware
from everseg_cascade.networks.refiner import Decoder, Refiner
from everseg_core.media.photo import Photo, Size
from everseg_training.cache import CachedRefiner, CachedRuntime, derived_from
from everseg_training.progress import track_map


def cached_engine(backbone: BackboneFiles, hardware: Hardware) -> Engine:
    engine = Engine.open(backbone, hardware)
    merged = engine.merged and CachedRuntime(engine.merged, backbone.merged())
    runtime = CachedRuntime(engine.runtime, backbone)
    return replace(
        engine, runtime=runtime, merged=merged, refiner_kind=CachedRefiner, on_device=False
    )


def uncached(engine: Engine) -> Engine:
    """The engine without its cache, for a mosaic: cache entries must belong to one photo each."""
    if isinstance(engine.runtime, CachedRuntime):
        return replace(engine, runtime=engine.runtime.uncached)
    return engine


def encode_file(engine: Engine, path: Path, patches: int) -> tuple[Photo, Features]:
    photo = Photo.from_path(path)
    with derived_from(path):
        return photo, engine.encode(photo, patches, exact=True)


def encode_as_served(engine: Engine, path: Path, patches: int) -> tuple[Photo, Features]:
    photo = Photo.from_path(path)
    with derived_from(path):
        return photo, engine.encode(photo, patches)


def decoder_for(refiner: Refiner, path: Path) -> tuple[Size, Callable[[], Decoder]]:
    """The photo's size, and a function that gives its decoder, encoding it at the first call."""
    photo = Photo.from_path(path)

    @cache
    def decoder() -> Decoder:
        with derived_from(path):
            return refiner.decoder(photo)

    return photo.size, decoder


def encode_files(
    engine: Engine, paths: Sequence[Path], patches: int, description: str
) -> Iterable[Features]:
    """Each file's exact features, in order, on enough threads to keep the runtime busy."""
    threads = engine.runtime.concurrency
    return track_map(lambda p: encode_file(engine, p, patches)[1], paths, description, threads)


def encode_image(engine: Engine, image: Image.Image, patches: int) -> Features:
    """The exact features of a decoded image, such as a crop or a flip."""
    return engine.features_of(engine.network.geometry.resize(image, patches), engine.runtime)
