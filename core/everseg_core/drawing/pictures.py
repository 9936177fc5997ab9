"""Masks as pictures: cutouts, label maps, and the colours of classes."""

import colorsys
import io
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from everseg_core.arrays import Bools
from everseg_core.media.photo import Photo, Size

_SHADES = ((0.75, 1), (0.38, 1), (1, 0.72))
"""Saturation and value."""
LAST_PALETTE_ID = 254
"""255 means void to most tools."""


def colour(class_id: int) -> tuple[int, int, int]:
    """A class's colour. The hue step keeps the first 24 ids furthest apart in CIELAB."""
    red, green, blue = colorsys.hsv_to_rgb(class_id * 0.292 % 1, *_SHADES[class_id % 3])
    return round(255 * red), round(255 * green), round(255 * blue)


def cutout(image: Image.Image, masks: Iterable[Bools]) -> Image.Image:
    """A copy of an RGB image, transparent outside the masks."""
    kept = np.zeros(image.size[::-1], bool)
    for mask in masks:
        kept |= mask
    canvas = Image.new("RGBA", image.size)
    canvas.paste(image, mask=Image.fromarray(kept))
    return canvas


def label_image(labels: NDArray[np.uint16], highest_id: int) -> Image.Image:
    """A palette image, or 16-bit grey where a layer's ids do not fit a palette."""
    if highest_id > LAST_PALETTE_ID:
        return Image.fromarray(labels)
    image = Image.fromarray(labels.astype(np.uint8))
    image.putpalette([0, 0, 0, *(part for index in range(1, 256) for part in colour(index))])
    return image


def png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def thumbnail(photo: Photo, max_side: int, box: tuple[int, int, int, int] | None = None) -> bytes:
    """An upright JPEG, which every browser shows as the networks see the photo.

    With `box` (x, y, width, height), only that part of the photo is shown.
    """
    x, y, width, height = box or (0, 0, *photo.size)
    scale = min(max_side / max(width, height), 1)

    def scaled(*sides: int) -> Size:
        return Size(*(max(round(side * scale), 1) for side in sides))

    image = photo.decode().crop((x, y, x + width, y + height)) if box else None
    image, buffer = image or photo.decode(scaled(*photo.size)), io.BytesIO()
    # People zoom in on a crop, so it gets a higher quality.
    settings = {"quality": 98, "subsampling": 0} if box else {"quality": 90}
    image.resize(scaled(width, height), reducing_gap=3).save(buffer, "JPEG", **settings)
    return buffer.getvalue()
