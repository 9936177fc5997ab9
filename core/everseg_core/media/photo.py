"""Decoding: a file as a camera or an editor saved it becomes upright 8-bit RGB."""

import io
import re
import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageStat, UnidentifiedImageError

from everseg_core.arrays import Bools
from everseg_core.errors import (
    Error,
    NotFoundError,
    TooLargeError,
    UnreadableError,
    UnsupportedError,
)
from everseg_core.media import stacks, tiff
from everseg_core.media.bands import Bands, Channel, are_same
from everseg_core.media.descriptions import PixelSize
from everseg_core.media.limits import DEFAULT_LIMITS as DEFAULT_LIMITS
from everseg_core.media.limits import Limits as Limits
from everseg_core.media.limits import Size as Size
from everseg_core.media.limits import check_length, check_pixels
from everseg_core.media.rasters import Raster
from everseg_core.media.stamps import AS_IT_IS, MAX_STAMP_BYTES, stamped, unstamped
from everseg_core.options import Reading

# An allow-list, since some of Pillow's other readers run outside programs.
FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF"]
SUFFIXES = frozenset(
    [".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"]
    + [".heic", ".heif"]
)
_HEIC_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8")
JPEG_END = b"\xff\xd9"
_PNG_METADATA = (b"eXIf", b"Raw profile type exif", b"XML:com.adobe.xmp")
_ENCODED = re.compile(rb'\s*([\[{]\s*["{]|"?data:image/|"?[\w+/-]{40})')
_DECODE_ERRORS = (OSError, SyntaxError, ValueError, TypeError, EOFError, RuntimeError, struct.error)
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Silence Pillow's warning about large images that `Limits` allows. Its hard limit still applies.
warnings.simplefilter("ignore", Image.DecompressionBombWarning)

with suppress(ImportError):
    import pillow_heif

    pillow_heif.register_heif_opener()
    FORMATS.append("HEIF")


@dataclass(frozen=True)
class Photo:
    """An image whose header has been read and checked. Its pixels are decoded on demand."""

    data: bytes = field(repr=False)
    size: Size
    """Upright, after the EXIF rotation."""
    orientation: int
    """The EXIF orientation, 1 to 8. XMP's is used if EXIF has none."""
    mode: str = "RGB"
    """Pillow's mode, with an `A` for any transparency. Unused for a TIFF, which has a `page`."""
    page: stacks.Page | None = field(default=None, repr=False)
    pages: int = 1
    """The page count of a TIFF stack. Only the first page is decoded."""
    reading: Reading = AS_IT_IS
    limits: Limits = field(default=DEFAULT_LIMITS, repr=False)

    @classmethod
    def from_bytes(cls, data: bytes, limits: Limits = DEFAULT_LIMITS) -> "Photo":
        data, reading = unstamped(data)
        check_length(len(data), limits)
        if not data:
            raise UnreadableError("the image is empty", code="unreadable_image")
        _raise_pillow_limit(limits)
        if data.startswith(tiff.SIGNATURES):
            return cls._from_tiff(data, limits).read_as(reading)
        with _opened(data, limits) as image:
            check_pixels(size := Size(*image.size), limits)
            orientation = _orientation(image, data)
            is_keyed = image.mode in {"P", "L", "RGB"} and image.has_transparency_data
            mode = image.mode + "A" * is_keyed
        return cls(data, _turned(size, orientation), orientation, mode).read_as(reading)

    @classmethod
    def from_page(
        cls, file: IO[bytes], page: stacks.Page, limits: Limits = DEFAULT_LIMITS
    ) -> "Photo":
        """Read one page of a TIFF of any size. The byte limit applies to each of its planes."""
        data = stacks.page_as_file(file, page, limits)
        return cls._from_tiff(data, replace(limits, max_bytes=len(data)))

    @classmethod
    def _from_tiff(cls, data: bytes, limits: Limits) -> "Photo":
        with stacks.open_stack(io.BytesIO(data), stacks.MAX_PLANES_IN_MEMORY) as stack:
            page, pages = next(iter(stack)), len(stack)
        stacks.check_page(io.BytesIO(data), page, limits)
        assert page.layout is not None
        size, turn = page.layout.size, page.layout.orientation
        return cls(data, _turned(size, turn), turn, page=page, pages=pages, limits=limits)

    @classmethod
    def from_path(
        cls, path: Path, limits: Limits = DEFAULT_LIMITS, reading: Reading = AS_IT_IS
    ) -> "Photo":
        with naming(path):
            return cls.from_bytes(read_file(path, limits), limits).read_as(reading)

    def read_as(self, reading: Reading) -> "Photo":
        """Override the photo's reading settings. Raise if it lacks a requested channel."""
        if reading.is_default:
            return self
        if reading.channels:
            self.bands.shown(reading.channels)
        return replace(self, reading=reading.over(self.reading))

    @property
    def file(self) -> bytes:
        """The bytes with the reading settings appended. `from_bytes` restores both."""
        return stamped(self.data, self.reading)

    @cached_property
    def bands(self) -> Bands:
        return (
            self.page.layout.bands if self.page and self.page.layout else Bands.of_mode(self.mode)
        )

    @property
    def channels(self) -> tuple[Channel, ...]:
        """The channels that the networks see."""
        every = self.bands.channels
        return tuple(every[index] for index in self.bands.shown(self.reading.channels))

    @property
    def is_plain(self) -> bool:
        """Whether the networks see all of an ordinary photo, in grey or in colour."""
        return self.bands.is_plain(self.bands.shown(self.reading.channels))

    def shows_other_than(self, channels: Sequence[Channel]) -> bool:
        """Whether the shown channels differ from `channels`. An unnamed grey image matches any."""
        shown = self.channels
        is_unknown = self.is_plain and len(shown) == 1 and not (shown[0].name and channels[0].name)
        return not (is_unknown or are_same(shown, channels))

    @property
    def pixel_size(self) -> PixelSize | None:
        """The pixel size, if the file states one in a unit of length."""
        return self.page.layout.description.pixel_size if self.page and self.page.layout else None

    @property
    def suffix(self) -> str:
        """The file extension for the photo's format."""
        if self.page:
            return ".tif"
        with _opened(self.data) as image:
            return ".jpg" if image.format in {"JPEG", "MPO"} else f".{image.format}".lower()

    def decode(self, at_least: Size | None = None) -> Image.Image:
        """Decode the first frame as upright RGB. A large JPEG may shrink, down to `at_least`."""
        if self.page or self.reading.channels or self._is_16_bit_png:
            self.bands.shown(self.reading.channels)  # Refuse a wrong channel before decoding.
            return upright(_to_rgb(self._raster().picture(self.reading)), self.orientation)
        with _opened(self.data) as image:
            if at_least is not None:
                image.draft(None, at_least[::-1] if self.orientation >= 5 else at_least)
            image.load()
            return upright(_to_rgb(image), self.orientation)

    def decode_filled(self) -> Image.Image:
        """Like `decode`, but fill no-data with the median colour, so a map's edge is no object."""
        image = self.decode()
        is_margin = self.bands.is_map or self.bands.no_data is not None
        if is_margin and (gaps := self.no_data) is not None and not gaps.all():
            median = ImageStat.Stat(image, Image.fromarray(~gaps)).median
            image.paste(tuple(median), mask=Image.fromarray(gaps))
        return image

    def decode_plain_jpeg(self, at_least: Size) -> NDArray[np.uint8] | None:
        """Decode a JPEG straight into an array, with the same pixels as `decode`.

        Return None if it is rotated, truncated, CMYK, or large enough to decode at a smaller size.
        """
        is_reduced = all(own >= 2 * least for own, least in zip(self.size, at_least, strict=True))
        is_whole_jpeg = self.data.startswith(_SIGNATURES[0]) and self.data.endswith(JPEG_END)
        if is_reduced or self.reading.channels or not (is_whole_jpeg and self.orientation == 1):
            return None
        try:
            return np.asarray(imagecodecs.jpeg8_decode(self.data, outcolorspace="RGB"))
        except imagecodecs.Jpeg8Error:
            return None

    def decode_raw(self) -> Image.Image:
        """The first frame, upright, in the mode it was stored in: for masks."""
        if self.page:
            return upright(self._raster().labels(), self.orientation)
        with _opened(self.data) as image:
            image.load()
            return upright(image, self.orientation)

    def samples(self) -> NDArray[Any]:
        """(height, width, channels), upright: the file's own values, with NaN where it has none."""
        return self._upright(self._raster().samples())

    @cached_property
    def no_data(self) -> Bools | None:
        """(height, width), upright: the pixels that are fully transparent or have no value."""
        if not (self.page or self.mode.endswith("A")):
            return None
        gaps = self._raster().no_data(self.reading)
        return self._upright(gaps) if gaps.any() else None

    def verify(self) -> None:
        """Raise what `decode` would for a truncated file, at a fraction of its cost."""
        if self.page:
            self.verify_channels()
        elif self.data[8:12] != b"WEBP":  # A WebP's chunk lengths were checked with its header.
            with _opened(self.data) as image:
                image.draft(None, (1, 1))
                image.load()

    def verify_channels(self) -> tuple[int, ...]:
        """The indices of the shown channels. A TIFF is decoded, to tell alpha from a channel."""
        shown = self.bands.shown(self.reading.channels)
        return self._raster().shown(self.reading) if self.page else shown

    @property
    def _is_16_bit_png(self) -> bool:
        """Whether this is a 16-bit PNG. Pillow drops the low bytes, so 12-bit data looks black."""
        return self.data.startswith(_SIGNATURES[1]) and self.data[24] == 16

    def _raster(self) -> Raster:
        if self.page:
            return stacks.read_page(io.BytesIO(self.data), self.page, self.limits)
        with _opened(self.data) as image:
            if self._is_16_bit_png:
                values = np.atleast_3d(imagecodecs.png_decode(self.data))
                mode = ("L", "LA", "RGB", "RGBA")[values.shape[2] - 1]
                return Raster(values, replace(Bands.of_mode(mode), bits=16))
            mode = {"P": "RGB", "PA": "RGBA", "1": "L"}.get(self.mode, self.mode)
            return Raster(np.atleast_3d(np.asarray(image.convert(mode))), self.bands)

    def _upright(self, values: NDArray[Any]) -> NDArray[Any]:
        if self.orientation >= 5:
            values = values.swapaxes(0, 1)
        down = -1 if self.orientation in {3, 4, 7, 8} else 1
        across = -1 if self.orientation in {2, 3, 6, 7} else 1
        return values[::down, ::across]


def read_file(path: Path, limits: Limits = DEFAULT_LIMITS) -> bytes:
    """Read an image file's bytes. Errors omit the file's name, for the caller to add."""
    try:
        if not path.is_file():
            raise NotFoundError("no such file")
        check_length(path.stat().st_size - MAX_STAMP_BYTES, limits)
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


def _raise_pillow_limit(limits: Limits) -> None:
    """Raise Pillow's global pixel limit to ours. Never disable it: animations allocate on open."""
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
    except _DECODE_ERRORS as error:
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


def _turned(size: Size, orientation: int) -> Size:
    return Size(size.height, size.width) if orientation >= 5 else size


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        # Convert CMYK through its ICC profile. If that is broken, use the plain conversion.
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
