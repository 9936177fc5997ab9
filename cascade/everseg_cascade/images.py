"""Decoding: a file as a camera or an editor saved it becomes upright 8-bit RGB."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from everseg_cascade.errors import (
    Error,
    NotFoundError,
    TooLargeError,
    UnreadableError,
    UnsupportedError,
)

# An allow-list, since some of Pillow's other readers run outside programs.
FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF"]
SUFFIXES = frozenset(
    [".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"]
    + [".heic", ".heif"]
)
_HEIC_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")

with suppress(ImportError):
    import pillow_heif

    pillow_heif.register_heif_opener()
    FORMATS.append("HEIF")


class Size(NamedTuple):
    """In Pillow's order."""

    width: int
    height: int


@dataclass(frozen=True)
class Limits:
    max_bytes: int = 64 * 2**20
    max_pixels: int = 120_000_000


DEFAULT_LIMITS = Limits()


@dataclass(frozen=True)
class Photo:
    """An image whose header has been read and checked. Its pixels are decoded on demand."""

    data: bytes
    size: Size
    """Upright, after the EXIF rotation."""
    orientation: int
    """The EXIF orientation tag, 1 to 8."""

    @classmethod
    def from_bytes(cls, data: bytes, limits: Limits = DEFAULT_LIMITS) -> "Photo":
        _check_length(len(data), limits)
        if not data:
            raise UnreadableError("the image is empty", code="unreadable_image")
        with _opened(data) as image:
            width, height = image.size
            if width * height > limits.max_pixels:
                raise TooLargeError(
                    f"the image is {width}x{height}; "
                    f"the limit is {limits.max_pixels / 1e6:g} megapixels"
                )
            orientation = image.getexif().get(ExifTags.Base.Orientation)
            # Pillow turns a TIFF by itself, and reports its upright size.
            turned = orientation in {5, 6, 7, 8} and image.format != "TIFF"
        size = Size(height, width) if turned else Size(width, height)
        return cls(data, size, orientation if orientation in range(1, 9) else 1)

    @classmethod
    def from_path(cls, path: Path, limits: Limits = DEFAULT_LIMITS) -> "Photo":
        if not path.is_file():
            raise NotFoundError(f"{path}: no such file")
        with naming(path):
            _check_length(path.stat().st_size, limits)
            return cls.from_bytes(path.read_bytes(), limits)

    def decode(self, at_least: Size | None = None) -> Image.Image:
        """The first frame as upright RGB. A large JPEG may come reduced, but `at_least` this big."""
        with _opened(self.data) as image:
            if at_least is not None:
                image.draft(None, at_least[::-1] if self.orientation >= 5 else at_least)
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return _to_rgb(image)


@contextmanager
def naming(file: Path | str) -> Iterator[None]:
    """Put `file` in front of the message of any error raised within."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{file}: {error}", code=error.code) from error


def _check_length(length: int, limits: Limits) -> None:
    if length > limits.max_bytes:
        raise TooLargeError(f"the image is over the limit of {limits.max_bytes / 2**20:g} MiB")


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    try:
        yield Image.open(io.BytesIO(data), formats=FORMATS)
    except Image.DecompressionBombError as error:
        raise TooLargeError(f"the image has too many pixels: {error}") from error
    except UnidentifiedImageError as error:
        if data[4:8] == b"ftyp" and data[8:12] in _HEIC_BRANDS and "HEIF" not in FORMATS:
            raise UnsupportedError("HEIC needs the optional extra: everseg[heic]") from error
        raise UnsupportedError(f"not an image in a supported format ({', '.join(FORMATS)})") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise UnreadableError(f"the image is damaged: {error}", code="unreadable_image") from error


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Sensors rarely fill 16 bits, so the range in use is what spans black to white.
        values = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
        values -= min(values.min(), 0)
        values *= 255 / (values.max() or 1)
        image = Image.fromarray(np.rint(values, out=values).astype(np.uint8))
    if image.has_transparency_data:
        rgba = image.convert("RGBA")
        image = Image.new("RGB", rgba.size, "white")
        image.paste(rgba, mask=rgba)
    return image if image.mode == "RGB" else image.convert("RGB")
