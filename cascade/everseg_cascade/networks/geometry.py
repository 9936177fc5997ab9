"""The one place that knows how a photo maps to the backbone's input and its patch grid."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from everseg_cascade.graphs import DOUBLE, Value
from everseg_core.arrays import Bytes
from everseg_core.media.photo import Photo, Size
from everseg_core.options import DEFAULT_PATCHES


@dataclass(frozen=True)
class Geometry:
    stride: int
    """Input pixels along one side of a patch."""
    fixed_size: Size | None = None
    """For networks that accept only one input size."""

    def input_size(self, original_size: Size, patches: int = DEFAULT_PATCHES) -> Size:
        """About `patches` whole patches, with the aspect ratio kept."""
        if self.fixed_size is not None:
            return self.fixed_size
        aspect = original_size.width / original_size.height
        rows = min(max(round(math.sqrt(patches / aspect)), 2), patches // 2)
        columns = min(max(round(math.sqrt(patches * aspect)), 2), patches // 2)
        return Size(columns * self.stride, rows * self.stride)

    def resize(self, image: Image.Image, patches: int = DEFAULT_PATCHES) -> Bytes:
        """An RGB image as backbone input: (height, width, 3)."""
        return _resized(image, self.input_size(Size(*image.size), patches))

    def decode(self, photo: Photo, patches: int = DEFAULT_PATCHES) -> Bytes:
        """A photo as backbone input, decoding no more pixels than that takes."""
        input_size = self.input_size(photo.size, patches)
        return _resized(photo.decode(at_least=input_size), input_size)

    def graph(self, image: Value, patches: int = DEFAULT_PATCHES) -> Value:
        """`resize`, from and to (1, height, width, 3)."""
        if self.fixed_size is not None:
            return resized_graph(image, self.fixed_size.height, self.fixed_size.width, "linear")
        aspect = image.length(2).astype(DOUBLE) / image.length(1).astype(DOUBLE)
        rows, columns = (
            square.op("Sqrt").rounded().op("Clip", 2, patches // 2)
            for square in (np.float64(patches) / aspect, np.float64(patches) * aspect)
        )
        return resized_graph(image, rows * self.stride, columns * self.stride, "linear")


def resized_graph(image: Value, height: Value | int, width: Value | int, mode: str) -> Value:
    """(1, height, width, 3) bytes, with the filter that Pillow has for `linear` or `cubic`."""
    pillows = {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5}
    return image.resized(1, height, width, 3, mode=mode, **pillows)


def _resized(image: Image.Image, size: Size) -> Bytes:
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR, reducing_gap=3), np.uint8)
