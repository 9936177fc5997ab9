"""A photo without its metadata, which may say where, when and by whom it was taken."""

import re
import zlib
from collections.abc import Iterator

from PIL import ExifTags, Image

from everseg_core.drawing.pictures import png
from everseg_core.media.photo import JPEG_END, Photo

_JPEG = b"\xff\xd8"
_PNG = b"\x89PNG\r\n\x1a\n"
_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
"""Matches a marker that starts a segment or ends the image."""
_JPEG_EXIF = b"\xff\xe1"
_JPEG_METADATA = re.compile(rb"\xff[\xe0-\xef\xfe]..(?!JFIF\0|ICC_PROFILE\0|Adobe)", re.DOTALL)
"""Comments and application segments, except the three that say what the colours mean."""
_PNG_PIXELS = {b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND"}
_PNG_COLOURS = {b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"sBIT"}


def without_metadata(photo: Photo) -> bytes:
    """A file that decodes to the same upright pixels.

    A JPEG or a PNG keeps its compressed pixels and its orientation. Any other format becomes a PNG.
    """
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = photo.orientation
    turn = exif.tobytes() if photo.orientation != 1 else b""
    if photo.data.startswith(_JPEG) and photo.reading.is_default:
        segment = turn and _JPEG_EXIF + (len(turn) + 2).to_bytes(2) + turn
        return b"".join([_JPEG, segment, *_jpeg_parts(photo.data)])
    if photo.data.startswith(_PNG) and photo.reading.is_default:
        header, *rest = _png_chunks(photo.data)
        body = b"eXIf" + turn.removeprefix(b"Exif\0\0")
        chunk = turn and (len(body) - 4).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)
        return b"".join([_PNG, header, chunk, *rest])
    image = photo.decode()
    image.info.clear()
    return png(image)


def _jpeg_parts(data: bytes) -> Iterator[bytes]:
    """Yield the first image's data without metadata. Phones append other images and videos."""
    position = len(_JPEG)
    while (marker := _JPEG_MARKER.search(data, position)) and marker[0] != JPEG_END:
        yield data[position : marker.start()]
        position = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
        if not _JPEG_METADATA.match(data, marker.start()):
            yield data[marker.start() : position]
    yield data[position : marker.end() if marker else None]


def _png_chunks(data: bytes) -> Iterator[bytes]:
    position, kind = len(_PNG), b""
    while position < len(data) and kind != b"IEND":
        start, kind = position, data[position + 4 : position + 8]
        position += 12 + int.from_bytes(data[start : start + 4])
        if kind in _PNG_PIXELS | _PNG_COLOURS:
            yield data[start:position]
