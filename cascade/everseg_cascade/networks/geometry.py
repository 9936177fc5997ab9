"""The one place that knows how a photo maps to the backbone's input and its patch grid."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from everseg_core.arrays import Bytes
from everseg_core.media.photo import Photo, Size
from everseg_core.options import DEFAULT_PATCHES

REDUCE_FROM = 6
"""An image this many times too large is first reduced by a whole factor, which is faster."""


@dataclass(frozen=True)
class Geometry:
    stride: int
    """Input pixels along one side of a patch."""
    fixed_size: Size | None = None
    """The input size of a network that accepts only one."""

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
        return resized(image, self.input_size(Size(*image.size), patches))

    def decode(self, photo: Photo, patches: int = DEFAULT_PATCHES) -> Bytes:
        """A photo as backbone input, decoding no more pixels than that takes."""
        input_size = self.input_size(photo.size, patches)
        return resized(photo.decode(at_least=input_size), input_size)


def resized(image: Image.Image, size: Size) -> Bytes:
    return np.asarray(
        image.resize(size, Image.Resampling.BILINEAR, reducing_gap=REDUCE_FROM / 2), np.uint8
    )
