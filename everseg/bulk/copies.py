"""Copies of images that other programs will decode just as everseg did."""

import io

from PIL import Image

from everseg_core.drawing.pictures import png
from everseg_core.media.photo import Photo
from everseg_core.media.stills import jpeg

_SUFFIXES = {"JPEG": (".jpg", ".jpeg"), "PNG": (".png",), "BMP": (".bmp",), "WEBP": (".webp",)}
_PNG_DEPTH = 24
"""The offset of the bit depth in a PNG's header."""


def plain_copy(photo: Photo, suffix: str) -> tuple[str, bytes]:
    """A suffix and file content: the original if it is upright, opaque and 8-bit, else a copy."""
    for kind, suffixes in _SUFFIXES.items():
        try:
            image = Image.open(io.BytesIO(photo.data), formats=[kind])
        except OSError:
            continue
        is_plain = (
            photo.orientation == 1
            and not photo.reading.channels
            and image.mode in {"RGB", "L"}
            and not image.has_transparency_data
            and (kind == "JPEG" or not getattr(image, "is_animated", False))
            and (kind != "PNG" or photo.data[_PNG_DEPTH] == 8)
        )
        if is_plain:
            return suffix if suffix.lower() in suffixes else suffixes[0], photo.data
        if kind == "JPEG":
            return suffix if suffix.lower() in suffixes else ".jpg", jpeg(photo)
    return ".png", png(photo.decode())
