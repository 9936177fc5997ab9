"""TIFF, through tifffile: any sample type, extra bands, planes, min-is-white and no-data."""

import io
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from math import prod
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffFrame, TiffPage

from everseg_core.errors import Error, TooLargeError, UnreadableError, UnsupportedError
from everseg_core.media.tones import stretch

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PLACE_TAGS = (33550, 33922, 34264, 50844)
"""GeoTIFF's: a pixel's size, tie points, a transformation, and a satellite's polynomials."""
BYTES_A_PIXEL = 8
"""With the limit on pixels, this bounds the samples of a page: as much as 16-bit RGBA takes."""

_MAX_SEGMENTS = 500_000
_COUNTED_PAGES = 1000
# Segments in these are images, whose own headers decide how much is decoded.
_NESTED = {
    COMPRESSION.JPEG: "JPEG",
    COMPRESSION.WEBP: "WEBP",
    COMPRESSION.PNG: "PNG",
    COMPRESSION.JPEG2000: "JPEG2000",
}
_PLAIN = frozenset(
    COMPRESSION[name]
    for name in ["NONE", "CCITTRLE", "CCITTFAX3", "CCITTFAX4", "LZW", "PACKBITS"]
    + ["ADOBE_DEFLATE", "DEFLATE", "LZMA", "ZSTD"]
)
_GREYS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_MODES = {
    **dict.fromkeys(_GREYS, "L"),
    PHOTOMETRIC.PALETTE: "P",
    PHOTOMETRIC.RGB: "RGB",
    PHOTOMETRIC.SEPARATED: "CMYK",
    PHOTOMETRIC.YCBCR: "YCbCr",
    PHOTOMETRIC.CIELAB: "LAB",
}

# It logs each oddity of a file. Those that matter are raised.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


def read_header(data: bytes, max_pixels: int) -> tuple[int, int, int]:
    """The first page's stored width and height, and its orientation."""
    with _first_page(data) as page:
        width, height = int(page.imagewidth), int(page.imagelength)
        if min(width, height) < 1:
            raise ValueError("it has no pixels")
        if page.dtype is None or page.dtype.kind not in "buif":
            raise UnsupportedError(f"a TIFF's samples cannot be {page.dtype or 'of this type'}")
        if page.photometric not in _MODES or page.compression not in {*_PLAIN, *_NESTED}:
            kind = page.compression if page.photometric in _MODES else page.photometric
            raise UnsupportedError(
                f"a TIFF in {getattr(kind, 'name', kind)} is not read; save it as RGB, with LZW"
            )
        # Tiles may overhang the image by any amount.
        stored = max(prod(page.shaped), prod(page.chunks) * prod(page.chunked))
        too_deep = stored * page.dtype.itemsize > BYTES_A_PIXEL * max_pixels
        if width * height <= max_pixels and (too_deep or prod(page.chunked) > _MAX_SEGMENTS):
            raise TooLargeError(
                f"the TIFF's {page.samplesperpixel} bands of {page.dtype} are over the limit of "
                f"{BYTES_A_PIXEL * max_pixels / 1e6:g} MB, or of {_MAX_SEGMENTS:,} strips or tiles"
            )
        return width, height, _orientation(page)


def count_pages(data: bytes) -> int:
    """Without thumbnails, overviews and transparency masks."""
    count = 0
    with suppress(Error), _first_page(data) as first:
        for page in islice(first.parent.pages, _COUNTED_PAGES):
            count += is_picture(page)
    return max(count, 1)


def is_picture(page: TiffPage | TiffFrame) -> bool:
    return page.keyframe is None or not (page.keyframe.is_reduced or page.keyframe.is_mask)


def decode(data: bytes) -> Image.Image:
    """The first page as stored, at 8 bits. Of more than three bands, the first three are RGB."""
    with _first_page(data) as page:
        mode, colours, alpha = _bands(page, data)
        if mode == "P":
            colours, mode = _palette(page)[colours[..., 0].astype(np.intp)], "RGB"
        elif colours.dtype.kind in "bu" and page.bitspersample in range(1, 8):
            colours = colours.astype(np.uint8) * np.uint8(255 // (2**page.bitspersample - 1))
        elif mode == "CMYK" and colours.dtype == np.uint16:
            colours = (colours >> 8).astype(np.uint8)
        elif colours.dtype != np.uint8:
            no_data = page.tags.valueof("GDAL_NODATA")
            colours = stretch(colours, float(no_data.replace(",", ".")) if no_data else None)
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            colours = ~colours
        image = _to_image(mode, colours)
        if alpha is not None and mode in {"L", "RGB"} and _is_transparency(page, alpha):
            opaque = _opaque(page, alpha)
            opacity = np.clip(np.nan_to_num(alpha) * np.float32(255 / opaque) + 0.5, 0, 255)
            bands = [*image.convert("RGB").split(), Image.fromarray(opacity.astype(np.uint8))]
            premultiplied = EXTRASAMPLE.ASSOCALPHA in page.extrasamples
            image = Image.merge("RGBa" if premultiplied else "RGBA", bands).convert("RGBA")
        if profile := page.tags.valueof("InterColorProfile"):
            image.info["icc_profile"] = profile
        return image


def decode_raw(data: bytes) -> Image.Image:
    """The first page as stored, with its values as they are: for masks."""
    with _first_page(data) as page:
        mode, colours, alpha = _bands(page, data)
        if page.samplesperpixel > colours.shape[2] + (alpha is not None):
            raise UnsupportedError(f"a mask cannot have {page.samplesperpixel} bands")
        values = colours[..., 0]
        if mode == "P" and values.dtype.itemsize == 1:
            image = Image.fromarray(values.astype(np.uint8))
            image.putpalette(_palette(page)[:256].tobytes())
            return image
        if mode in {"L", "P"} and values.dtype not in (np.uint8, np.bool_):
            return Image.fromarray(values.astype(np.float32))  # Exact for any label's value.
    return decode(data)


def samples(data: bytes) -> NDArray[Any]:
    """(height, width, bands): every band as stored, with NaN where there is no data."""
    with _first_page(data) as page:
        values = _samples(page, data)
        if page.photometric == PHOTOMETRIC.PALETTE:
            # ImageJ saves a grey image's display colours as a palette.
            is_grey = page.parent.is_imagej
            return values if is_grey else _palette(page)[values[..., 0].astype(np.intp)]
        if no_data := page.tags.valueof("GDAL_NODATA"):
            values = values.astype(np.promote_types(values.dtype, np.float32))
            values[values == float(no_data.replace(",", "."))] = np.nan
        return values


@contextmanager
def opened(file: IO[bytes]) -> Iterator[TiffFile]:
    try:
        # These makes of TIFF would have every page read as the file opens.
        with TiffFile(file, is_lsm=False, is_ndpi=False, is_scanimage=False) as tiff:
            yield tiff
    except Error:
        raise
    except Exception as error:  # tifffile and its codecs meet damage with errors of every class.
        raise UnreadableError(f"the image is damaged: {error}", code="unreadable_image") from error


@contextmanager
def _first_page(data: bytes) -> Iterator[TiffPage]:
    with opened(io.BytesIO(data)) as file:
        yield file.pages.first


def _orientation(page: TiffPage) -> int:
    xmp = page.tags.valueof("XMP")
    stated = re.search(rb'tiff:Orientation(?:="|>)(\d)', xmp) if isinstance(xmp, bytes) else None
    orientation = page.tags.valueof("Orientation", int(stated[1]) if stated else 1)
    return int(orientation) if orientation in range(1, 9) else 1


def _bands(page: TiffPage, data: bytes) -> tuple[str, NDArray[Any], NDArray[Any] | None]:
    """Pillow's name for the colour space, its bands (height, width, count), and any alpha."""
    samples = _samples(page, data)
    mode = _MODES[PHOTOMETRIC(page.photometric)]
    if mode == "YCbCr" and page.compression == COMPRESSION.JPEG:
        mode = "RGB"  # The codec has converted it.
    count = samples.shape[2]
    extras = range(count - len(page.extrasamples), count)
    alphas = [band for band, kind in zip(extras, page.extrasamples, strict=True) if kind]
    if mode == "RGB" and count == 4 and not page.extrasamples:
        alphas = [3]  # OpenCV does not say so.
    if mode == "L" and count >= 3 and min(alphas, default=3) >= 3:
        mode = "RGB"  # GDAL calls any bands grey.
    alpha = samples[..., alphas[0]] if alphas else None
    return mode, samples[..., : Image.getmodebands(mode)], alpha


def _is_transparency(page: TiffPage, band: NDArray[Any]) -> bool:
    """GDAL tags any fourth band as alpha, near infrared too. Real alpha has flat parts."""
    painted = band[band > 0]
    opaque = np.count_nonzero(painted >= _opaque(page, band))
    if EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
        return True
    if any(code in page.tags for code in PLACE_TAGS):  # A map's alpha only masks its margins.
        return bool(opaque > painted.size / 2)
    is_clear = painted.size <= 0.75 * band.size
    is_even = is_clear or painted.min() == painted.max()
    return bool(is_even or opaque > band.size / 100 or (opaque and painted.size < band.size))


def _opaque(page: TiffPage, alpha: NDArray[Any]) -> int:
    return 1 if alpha.dtype.kind == "f" else int(2**page.bitspersample - 1)


def _samples(page: TiffPage, data: bytes) -> NDArray[Any]:
    _check_segments(page, data)
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    return np.asarray(planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1))


def _check_segments(page: TiffPage, data: bytes) -> None:
    if len(page.dataoffsets) < prod(page.chunked):
        raise ValueError("strips or tiles are missing")
    nested = _NESTED.get(COMPRESSION(page.compression))
    for offset, length in zip(page.dataoffsets, page.databytecounts, strict=True):
        if length and offset + length > len(data):
            raise ValueError("the file is truncated")
        if length and nested:
            segment = Image.open(io.BytesIO(data[offset : offset + length]), formats=[nested])
            if segment.width * segment.height > 2 * prod(page.chunks) + 2**16:
                raise ValueError("a strip or tile is larger than the header says")


def _palette(page: TiffPage) -> NDArray[np.uint8]:
    """(colours, 3)"""
    table = np.asarray(page.colormap).T
    return np.asarray(table >> 8 if table.max() > 255 else table, np.uint8)


def _to_image(mode: str, bands: NDArray[np.uint8]) -> Image.Image:
    return Image.frombytes(mode, (bands.shape[1], bands.shape[0]), bands.tobytes())
