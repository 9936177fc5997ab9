"""The refiner: a frozen, class-agnostic network (SAM 2.1) that says where an object ends."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from everseg_cascade.networks.geometry import Geometry
from everseg_cascade.networks.hardware import Hardware, Precision
from everseg_cascade.networks.refiner_files import RefinerFiles
from everseg_cascade.networks.sessions import open_graph
from everseg_cascade.networks.windows import Window
from everseg_core.arrays import Bytes, Floats, Halves
from everseg_core.media.photo import Photo, Size

INPUT_SIZE = Size(512, 512)
"""Photos are stretched to it, not padded, as in the network's training."""
MASK_GRID = (128, 128)
ENCODER, DECODER = "encoder", "decoder"
INT8_ENCODER = "encoder-int8"
_ENCODING_CACHE_BYTES = 64 * 2**20
_GEOMETRY = Geometry(1, INPUT_SIZE)
_NO_MASK = np.zeros(MASK_GRID, np.float32)

Point = tuple[float, float]
"""x and y, as shares of the photo's sides."""


@dataclass(frozen=True)
class Prompt:
    box: tuple[Point, Point] | None = None
    """Its top left and bottom right corners."""
    points: Sequence[Point] = ()
    not_points: Sequence[Point] = ()
    logits: Floats | None = None
    """`MASK_GRID`: a first guess at the mask."""


class Candidates(NamedTuple):
    """First the one mask for a clear prompt, then three for an ambiguous one: parts and wholes."""

    logits: Floats
    """(4, *MASK_GRID)"""
    quality: Floats
    """(4,): the network's own estimate of each mask's IoU."""


Encoding = dict[str, Halves]
"""A photo through the encoder, by the decoder's names for its inputs."""
Decoder = Callable[[Prompt], Candidates]
"""Answers prompts about one photo."""


class Refiner:
    """Nothing is read or loaded before the first photo. Threads may share it."""

    def __init__(self, files: RefinerFiles, hardware: Hardware) -> None:
        self.files, self._hardware = files, hardware
        is_int8 = hardware.precision is Precision.INT8 and INT8_ENCODER in files.digests
        self.encoder = INT8_ENCODER if is_int8 else ENCODER
        self._graphs: dict[str, Any] = {}
        self._encodings: LRUCache[bytes, Encoding] = LRUCache(
            _ENCODING_CACHE_BYTES, lambda encoding: sum(a.nbytes for a in encoding.values())
        )
        self._opening, self._caching = threading.Lock(), threading.Lock()

    def decoder(self, photo: Photo) -> Decoder:
        return self.decoder_of(_GEOMETRY.decode(photo))

    def decoder_of(self, pixels: Bytes) -> Decoder:
        """Each prompt gets a pass of its own, so that no answer depends on another prompt."""
        key = hashlib.sha256(pixels.tobytes()).digest()
        with self._caching:
            encoding = self._encodings.get(key)
        if encoding is None:
            encoding = self.encode(pixels)
            with self._caching:
                self._encodings[key] = encoding
        inputs = {name: array.astype(np.float32) for name, array in encoding.items()}
        return lambda prompt: Candidates(*self._graph(DECODER).run(None, inputs | _inputs(prompt)))

    def encode(self, pixels: Bytes) -> Encoding:
        """`pixels` is (*INPUT_SIZE, 3), RGB."""
        names = ["embedding", "fine", "finest"]
        outputs = self._graph(self.encoder).run(names, {"pixels": pixels[None]})
        return dict(zip(names, outputs, strict=True))

    def _graph(self, part: str) -> Any:
        with self._opening:
            if part not in self._graphs:
                device, threads = self._hardware.device, self._hardware.threads
                self._graphs[part] = open_graph(self.files.path(part), device, threads)
            return self._graphs[part]


class Decoders:
    """Of one photo and of windows of it, for one request. Each is encoded at its first use."""

    def __init__(self, refiner: Refiner, photo: Photo) -> None:
        self.size, self._refiner = photo.size, refiner
        self._whole, self._image = cache(partial(refiner.decoder, photo)), cache(photo.decode)

    def __call__(self, window: Window | None = None) -> Decoder:
        if window is None or window.size == self.size:
            return self._whole()
        return self._refiner.decoder_of(_GEOMETRY.resize(self._image().crop(window.box)))


def _inputs(prompt: Prompt) -> dict[str, NDArray[Any]]:
    """SAM's labels: 1 is on the object, 0 off it, and 2 and 3 are a box's corners."""
    points = [*prompt.points, *prompt.not_points, *(prompt.box or ())]
    labels = [1] * len(prompt.points) + [0] * len(prompt.not_points) + [2, 3] * bool(prompt.box)
    return {
        "points": np.array(points, np.float32) * np.array(INPUT_SIZE, np.float32) - np.float32(0.5),
        "labels": np.array(labels, np.int64),
        "mask": _NO_MASK if prompt.logits is None else prompt.logits,
        "has_mask": np.array([prompt.logits is not None], np.float32),
    }
