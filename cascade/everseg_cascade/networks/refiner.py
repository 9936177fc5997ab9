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

from everseg_cascade.networks.geometry import resized
from everseg_cascade.networks.hardware import Hardware, Precision
from everseg_cascade.networks.refiner_files import RefinerFiles
from everseg_cascade.networks.sessions import open_graph
from everseg_cascade.networks.windows import Window
from everseg_cascade.ops import Array
from everseg_core.arrays import Bytes, Floats
from everseg_core.media.photo import Photo, Size

INPUT_SIZE = Size(512, 512)
"""Photos are stretched to this size, not padded, as in the network's training."""
MASK_GRID = (128, 128)
ENCODER, DECODER = "encoder", "decoder"
INT8_ENCODER = "encoder-int8"
ENCODING_PARTS = ("embedding", "fine", "finest")
_ENCODING_CACHE_BYTES = 64 * 2**20
_NO_MASK = np.zeros(MASK_GRID, np.float32)

RelativePoint = tuple[float, float]
"""x and y, as shares of the photo's sides."""


@dataclass(frozen=True)
class Prompt:
    box: tuple[RelativePoint, RelativePoint] | None = None
    """Its top left and bottom right corners."""
    points: Sequence[RelativePoint] = ()
    not_points: Sequence[RelativePoint] = ()
    logits: Floats | None = None
    """`MASK_GRID`: a first guess at the mask."""


class Candidates(NamedTuple):
    """Four masks: one for an unambiguous prompt, then three from part to whole."""

    logits: Floats
    """(4, *MASK_GRID)"""
    quality: Floats
    """(4,): the network's own estimate of each mask's IoU."""


Encoding = dict[str, Array]
"""The encoder's outputs for a photo, in float16, on the device that runs the decoder."""
LazyCandidates = Callable[[], Candidates]
"""The masks for one prompt. A CPU computes them at the call, so unread ones cost nothing."""
Decoder = Callable[[Sequence[Prompt]], Sequence[LazyCandidates]]
"""Answers prompts about one photo. Prompts are independent, so a GPU batches them."""


class Refiner:
    """The refiner on ONNX Runtime. It loads at the first photo, and is thread-safe."""

    def __init__(self, files: RefinerFiles, hardware: Hardware) -> None:
        self.files, self.hardware = files, hardware
        is_int8 = hardware.precision is Precision.INT8 and INT8_ENCODER in files.digests
        self.encoder = INT8_ENCODER if is_int8 else ENCODER
        self._graphs: dict[str, Any] = {}
        self._encodings: LRUCache[object, Encoding] = LRUCache(
            _ENCODING_CACHE_BYTES, lambda encoding: sum(a.nbytes for a in encoding.values())
        )
        self._opening, self._caching = threading.Lock(), threading.Lock()

    def decoder(self, photo: Photo) -> Decoder:
        return Decoders(self, photo)()

    def cached_decoder(self, key: object, pixels: Callable[[], Bytes]) -> Decoder:
        """A decoder for the image that `key` names. `pixels` is called only on a cache miss."""
        with self._caching:
            encoding = self._encodings.get(key)
        if encoding is None:
            encoding = self.encode(pixels())
            with self._caching:
                self._encodings[key] = encoding
        return self.decoder_of(encoding)

    def input_of(self, photo: Photo) -> Bytes:
        return resized(photo.decode(INPUT_SIZE), INPUT_SIZE)

    def encode(self, pixels: Bytes) -> Encoding:
        """Run the image encoder. `pixels` is (*INPUT_SIZE, 3), RGB."""
        outputs = self._graph(self.encoder).run(ENCODING_PARTS, {"pixels": pixels[None]})
        return dict(zip(ENCODING_PARTS, outputs, strict=True))

    def decoder_of(self, encoding: Encoding) -> Decoder:
        """A decoder that runs each prompt alone, so that no result depends on another prompt."""
        inputs = {name: array.astype(np.float32) for name, array in encoding.items()}

        def answer(prompt: Prompt) -> Candidates:
            return Candidates(*self._graph(DECODER).run(None, inputs | prompt_inputs(prompt)))

        return lambda prompts: [partial(answer, prompt) for prompt in prompts]

    def _graph(self, part: str) -> Any:
        with self._opening:
            if part not in self._graphs:
                device, threads = self.hardware.device, self.hardware.threads
                self._graphs[part] = open_graph(self.files.path(part), device, threads)
            return self._graphs[part]


class Decoders:
    """One request's decoders for a photo and its windows. Each is encoded at first use."""

    def __init__(
        self, refiner: Refiner, photo: Photo, checkpoint: Callable[[], None] = lambda: None
    ) -> None:
        """`checkpoint` is called before each decoder is returned, and may raise to cancel."""
        self.size, self._checkpoint = photo.size, checkpoint
        digest, image = cache(lambda: hashlib.sha256(photo.file).digest()), cache(photo.decode)

        def in_window(window: Window) -> Decoder:
            return refiner.cached_decoder(
                (digest(), window), lambda: resized(image().crop(window.box), INPUT_SIZE)
            )

        self._in_window = in_window
        self._whole = cache(
            lambda: refiner.cached_decoder(digest(), partial(refiner.input_of, photo))
        )

    def __call__(self, window: Window | None = None) -> Decoder:
        self._checkpoint()
        return (
            self._whole() if window is None or window.size == self.size else self._in_window(window)
        )


def ask(decoder: Decoder, prompt: Prompt) -> Candidates:
    [answer] = decoder([prompt])
    return answer()


def prompt_inputs(prompt: Prompt) -> dict[str, NDArray[Any]]:
    """The decoder's inputs for a prompt.

    SAM's labels: 1 is on the object, 0 off it, and 2 and 3 are a box's corners.
    """
    points = [*prompt.points, *prompt.not_points, *(prompt.box or ())]
    labels = [1] * len(prompt.points) + [0] * len(prompt.not_points) + [2, 3] * bool(prompt.box)
    return {
        "points": np.array(points, np.float32) * np.array(INPUT_SIZE, np.float32) - np.float32(0.5),
        "labels": np.array(labels, np.int64),
        "mask": _NO_MASK if prompt.logits is None else prompt.logits,
        "has_mask": np.array([prompt.logits is not None], np.float32),
    }
