"""Decoding: a file as a camera or an editor saved it becomes upright 8-bit RGB."""

import io
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from everseg_core.errors import (
    Error,
    NotFoundError,
    TooLargeError,
    UnreadableError,
    UnsupportedError,
)
from everseg_core.media import tiff
from everseg_core.media.tones import stretch

# An allow-list, since some of Pillow's other readers run outside programs.
FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF"]
SUFFIXES = frozenset(
    [".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"]
    + [".heic", ".heif"]
)
_HEIC_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8")
_JPEG_END = b"\xff\xd9"
_PNG_METADATA = (b"eXIf", b"Raw profile type exif", b"XML:com.adobe.xmp")
_ENCODED = re.compile(rb'\s*([\[{]\s*["{]|"?data:image/|"?[\w+/-]{40})')
_DAMAGE = (OSError, SyntaxError, ValueError, TypeError, EOFError, RuntimeError, struct.error)
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow warns of large images that `Limits` allows. Its refusal of far larger ones stays in force.
warnings.simplefilter("ignore", Image.DecompressionBombWarning)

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
    max_side: int = 65_535
    """JPEG's own. A far longer strip costs much more than its pixels suggest."""


DEFAULT_LIMITS = Limits()


@dataclass(frozen=True)
class Photo:
    """An image whose header has been read and checked. Its pixels are decoded on demand."""

    data: bytes
    size: Size
    """Upright, after the EXIF rotation."""
    orientation: int
    """1 to 8: EXIF's tag, wherever the file keeps its EXIF, or else XMP's."""

    @classmethod
    def from_bytes(cls, data: bytes, limits: Limits = DEFAULT_LIMITS) -> "Photo":
        check_length(len(data), limits)
        if not data:
            raise UnreadableError("the image is empty", code="unreadable_image")
        _make_room(limits)
        if data.startswith(tiff.SIGNATURES):
            width, height, orientation = tiff.read_header(data, limits.max_pixels)
            check_pixels(Size(width, height), limits)
        else:
            with _opened(data, limits) as image:
                width, height = image.size
                check_pixels(Size(width, height), limits)
                orientation = _orientation(image, data)
        return cls(
            data, Size(height, width) if orientation >= 5 else Size(width, height), orientation
        )

    @classmethod
    def from_path(cls, path: Path, limits: Limits = DEFAULT_LIMITS) -> "Photo":
        with naming(path):
            return cls.from_bytes(read_file(path, limits), limits)

    @property
    def pages(self) -> int:
        """Of a TIFF stack, of which only the first is decoded."""
        return tiff.count_pages(self.data) if self._is_tiff else 1

    @property
    def suffix(self) -> str:
        """For a file that holds it."""
        if self._is_tiff:
            return ".tif"
        with _opened(self.data) as image:
            return ".jpg" if image.format in {"JPEG", "MPO"} else f".{image.format}".lower()

    def decode(self, at_least: Size | None = None) -> Image.Image:
        """The first frame as upright RGB. A large JPEG may be reduced, but to `at_least` this."""
        if self._is_tiff:
            return upright(_to_rgb(tiff.decode(self.data)), self.orientation)
        with _opened(self.data) as image:
            if at_least is not None:
                image.draft(None, at_least[::-1] if self.orientation >= 5 else at_least)
            image.load()
            return upright(_to_rgb(_deep_colour(image, self.data) or image), self.orientation)

    def decode_plain_jpeg(self, at_least: Size) -> NDArray[np.uint8] | None:
        """The pixels of `decode`, straight into an array. None for a file that needs more: one
        that is turned, cut short, in CMYK, or large enough to be reduced.
        """
        is_reduced = all(own >= 2 * least for own, least in zip(self.size, at_least, strict=True))
        is_whole_jpeg = self.data.startswith(_SIGNATURES[0]) and self.data.endswith(_JPEG_END)
        if is_reduced or not (is_whole_jpeg and self.orientation == 1):
            return None
        try:
            return np.asarray(imagecodecs.jpeg8_decode(self.data, outcolorspace="RGB"))
        except imagecodecs.Jpeg8Error:
            return None

    def decode_raw(self) -> Image.Image:
        """The first frame, upright, in the mode it was stored in: for masks."""
        if self._is_tiff:
            return upright(tiff.decode_raw(self.data), self.orientation)
        with _opened(self.data) as image:
            image.load()
            return upright(image, self.orientation)

    def samples(self) -> NDArray[Any]:
        """(height, width, channels), upright: the file's own values, with NaN where it has none."""
        values = tiff.samples(self.data) if self._is_tiff else _samples(self.data)
        if self.orientation >= 5:
            values = values.swapaxes(0, 1)
        down = -1 if self.orientation in {3, 4, 7, 8} else 1
        across = -1 if self.orientation in {2, 3, 6, 7} else 1
        return values[::down, ::across]

    def verify(self) -> None:
        """Raise what `decode` would for a truncated file, at a fraction of its cost."""
        if self._is_tiff:
            tiff.decode(self.data)
        elif self.data[8:12] != b"WEBP":  # Its chunks' lengths were checked with the header.
            with _opened(self.data) as image:
                image.draft(None, (1, 1))
                image.load()

    @property
    def _is_tiff(self) -> bool:
        return self.data.startswith(tiff.SIGNATURES)


def read_file(path: Path, limits: Limits = DEFAULT_LIMITS) -> bytes:
    """An image file's bytes. Errors leave it to the caller to name the file."""
    try:
        if not path.is_file():
            raise NotFoundError("no such file")
        check_length(path.stat().st_size, limits)
        return path.read_bytes()
    except OSError as error:
        raise UnreadableError(str(error.strerror), code="unreadable_image") from error


def upright(image: Image.Image, orientation: int) -> Image.Image:
    """Turn stored pixels as an EXIF orientation tag says."""
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


@contextmanager
def naming(file: Path | str) -> Iterator[None]:
    """Put `file` in front of the message of any error raised within."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{file}: {error}", code=error.code) from error


def check_length(length: int, limits: Limits) -> None:
    if length > limits.max_bytes:
        raise TooLargeError(f"the image is over the limit of {limits.max_bytes / 2**20:g} MiB")


def check_pixels(size: Size, limits: Limits) -> None:
    if size.width * size.height > limits.max_pixels:
        raise TooLargeError(
            f"the image is {size.width}x{size.height}; "
            f"the limit is {limits.max_pixels / 1e6:g} megapixels"
        )
    if max(size) > limits.max_side:
        raise TooLargeError(
            f"the image is {size.width}x{size.height}; "
            f"the limit is {limits.max_side:,} pixels a side"
        )


def _make_room(limits: Limits) -> None:
    """Pillow's limit is global. Lift it to ours but keep it: an animation allocates as it opens."""
    if Image.MAX_IMAGE_PIXELS is not None and limits.max_pixels > Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = limits.max_pixels


@contextmanager
def _opened(data: bytes, limits: Limits = DEFAULT_LIMITS) -> Iterator[Image.Image]:
    try:
        yield Image.open(io.BytesIO(data), formats=[f for f in FORMATS if f != "TIFF"])
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        limit = f"{limits.max_pixels / 1e6:g} megapixels"
        raise TooLargeError(f"the image is over the limit of {limit}") from error
    except UnidentifiedImageError as error:
        if data.startswith(_SIGNATURES) or data[8:12] in {b"WEBP", b"avif"}:
            cause = "the image is damaged, or of a rare kind: its header cannot be read"
            raise UnreadableError(cause, code="unreadable_image") from error
        if data[4:8] == b"ftyp" and data[8:12] in _HEIC_BRANDS and "HEIF" not in FORMATS:
            raise UnsupportedError("HEIC needs the optional extra: everseg[heic]") from error
        if _ENCODED.match(data[:256]):
            cause = "this is JSON or base64 text, not an image; send the image file's own bytes"
            raise UnsupportedError(cause) from error
        formats = ", ".join(FORMATS)
        raise UnsupportedError(f"not an image in a supported format ({formats})") from error
    except _DAMAGE as error:
        raise UnreadableError(f"the image is damaged: {error}", code="unreadable_image") from error


def _orientation(image: Image.Image, data: bytes) -> int:
    # PNG's own `getexif` decodes every pixel, which is needed only if metadata follows them.
    if image.format == "PNG" and max(map(data.rfind, _PNG_METADATA)) > data.find(b"IDAT"):
        image.load()
    read = Image.Image.getexif if image.format == "PNG" else type(image).getexif
    try:
        orientation = read(image).get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):
        return 1  # Viewers show a photo with damaged EXIF as it is stored.
    return int(orientation) if orientation in _TURNS else 1


def _samples(data: bytes) -> NDArray[Any]:
    with _opened(data) as image:
        if image.format == "PNG" and data[24] == 16:  # Pillow keeps only colour's high bytes.
            return np.atleast_3d(imagecodecs.png_decode(data))
        if image.mode in {"P", "PA"}:
            return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
        return np.atleast_3d(np.asarray(image.convert("L") if image.mode == "1" else image))


def _deep_colour(image: Image.Image, data: bytes) -> Image.Image | None:
    """16-bit colour. Pillow keeps only the high bytes, which leaves 12-bit data all but black."""
    if image.format != "PNG" or data[24] != 16 or image.mode not in {"RGB", "RGBA"}:
        return None
    import cv2  # large, and few servers ever see such an image

    values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None or values.ndim != 3:
        return None
    rgb = Image.fromarray(stretch(values[..., 2::-1]))
    if values.shape[2] == 4:
        rgb.putalpha(Image.fromarray(np.asarray(values[..., 3] // 257, np.uint8)))
    return rgb


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        levels = stretch(values)
        if "transparency" in image.info:
            levels[values == image.info["transparency"]] = 255
        image = Image.fromarray(levels)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        # Inks mean little without their profile. A broken one leaves the plain conversion.
        with suppress(ImageCms.PyCMSError):
            srgb = ImageCms.createProfile("sRGB")
            converted = ImageCms.profileToProfile(
                image,
                io.BytesIO(profile),
                srgb,
                ImageCms.Intent.RELATIVE_COLORIMETRIC,
                "RGB",
                flags=ImageCms.Flags.BLACKPOINTCOMPENSATION,
            )
            image = converted or image
    if image.has_transparency_data:
        rgba = image.convert("RGBA")
        image = Image.new("RGB", rgba.size, "white")
        image.paste(rgba, mask=rgba)
    return image if image.mode == "RGB" else image.convert("RGB")
