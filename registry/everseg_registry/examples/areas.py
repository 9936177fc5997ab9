"""Cropping a partly labelled negative to its labelled area, since the rest is unknown."""

import numpy as np
from PIL import Image

from everseg_core.drawing.pictures import png
from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Photo


def labelled_area(photo: bytes, void: Rle) -> bytes:
    """A PNG of the box around the labelled area. Void pixels in it get the area's mean colour."""
    area = Rle.encode(~void.decode()).crop()
    pixels = np.array(Photo.from_bytes(photo).decode())[area.window]
    pixels[~area.mask] = pixels[area.mask].mean(0)
    return png(Image.fromarray(pixels))
