"""Converting the images that Python callers pass into a `Photo`."""

import io
import logging
import os
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from tifffile import imwrite

from everseg_core.errors import ParameterError
from everseg_core.media.photo import Photo
from everseg_core.media.stamps import AS_IT_IS
from everseg_core.options import Reading

ImageLike: TypeAlias = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any] | Photo
"""A path, the bytes of a file, a PIL image, or an array of (height, width[, channels])."""

logger = logging.getLogger(__name__)


def to_photo(image: ImageLike, reading: Reading = AS_IT_IS) -> Photo:
    photo = as_photo(image).read_as(reading)
    if isinstance(image, str | os.PathLike) and photo.pages > 1:
        cause = "only the first is answered; pass the path in a list to answer them all"
        logger.warning("%r has %d pages, and %s", os.fspath(image), photo.pages, cause)
    return photo


def as_photo(image: ImageLike) -> Photo:
    if isinstance(image, Photo):
        return image
    if isinstance(image, str | os.PathLike):
        return Photo.from_path(Path(image))
    if isinstance(image, bytes | bytearray | memoryview):
        return Photo.from_bytes(bytes(image))
    if isinstance(image, np.ndarray):
        return Photo.from_bytes(_array_as_file(image))
    if not isinstance(image, Image.Image):
        raise ParameterError(
            f"an image must be a path, bytes, a PIL image or an array, not {type(image)}"
        )
    return Photo.from_bytes(_image_as_file(ImageOps.exif_transpose(image)))


def _array_as_file(values: NDArray[Any]) -> bytes:
    is_channels_first = values.ndim == 3 and values.shape[0] <= 4 < values.shape[2]
    is_image = values.ndim in {2, 3} and values.dtype.kind in "buif" and values.size
    if is_channels_first or not is_image:
        raise ParameterError(
            "an image array must hold numbers, as (height, width) or (height, width, channels); "
            f"this one is {values.dtype} {values.shape}"
        )
    count = np.atleast_3d(values).shape[2]
    values = values.reshape(values.shape[:2]) if count == 1 else values
    if values.dtype == np.uint8 and count in {1, 3, 4}:
        return _image_as_file(Image.fromarray(values))
    imwrite(
        buffer := io.BytesIO(),
        values,
        photometric="rgb" if count in {3, 4} else "minisblack",
        planarconfig="contig" if count > 1 else None,
        compression="zstd",
    )
    return buffer.getvalue()


def _image_as_file(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    if image.mode in {"CMYK", "F", "I", "YCbCr"}:
        image.save(buffer, "TIFF")  # PNG has no such modes
    else:
        image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
