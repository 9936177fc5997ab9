"""The forms in which Python callers hold an image."""

import io
import logging
import os
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from everseg_core.errors import ParameterError
from everseg_core.media.photo import Photo

ImageLike: TypeAlias = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any] | Photo
"""A path, the bytes of a file, a PIL image, or a grey, RGB or RGBA array."""

logger = logging.getLogger(__name__)


def to_photo(image: ImageLike) -> Photo:
    if isinstance(image, Photo):
        return image
    if isinstance(image, str | os.PathLike):
        photo = Photo.from_path(Path(image))
        if photo.pages > 1:
            cause = "only the first is answered; give it in a list to have them all"
            logger.warning("%r has %d pages, and %s", os.fspath(image), photo.pages, cause)
        return photo
    if isinstance(image, bytes | bytearray | memoryview):
        return Photo.from_bytes(bytes(image))
    if isinstance(image, np.ndarray):
        is_colour = image.ndim == 3 and image.shape[2] in {3, 4} and image.dtype == np.uint8
        is_grey = image.ndim == 2 and image.dtype in (np.uint8, np.uint16)
        if not (is_colour or is_grey) or image.size == 0:
            raise ParameterError(
                "an image array is uint8 (height, width, 3 or 4), or uint8 or uint16 "
                f"(height, width); this one is {image.dtype} {image.shape}"
            )
        image = Image.fromarray(image)
    if not isinstance(image, Image.Image):
        raise ParameterError(
            f"an image is a path, bytes, a PIL image or an array, not {type(image)}"
        )
    buffer = io.BytesIO()
    upright = ImageOps.exif_transpose(image)
    if upright.mode in {"CMYK", "F", "I", "YCbCr"}:
        upright.save(buffer, "TIFF")  # PNG has no such modes
    else:
        upright.save(buffer, "PNG", compress_level=1)
    return Photo.from_bytes(buffer.getvalue())
