"""One directory of a TIFF, through tifffile: its limits, its tags and its values."""

import io
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage
from tifffile.tifffile import jpeg_shape

from everseg_core.errors import Error, TooLargeError, UnreadableError, UnsupportedError
from everseg_core.media.bands import COLOURS, Bands
from everseg_core.media.limits import Limits, Size, check_length, check_pixels

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PLACE_TAGS = (33550, 33922, 34264, 50844)
"""GeoTIFF's pixel scale, tie points, transformation and RPC coefficients."""
MAP_TAGS = (*PLACE_TAGS, 34735, 34736, 34737)
"""`PLACE_TAGS`, and the tags of the coordinate reference system."""
BYTES_A_PIXEL = 8
"""A page's samples may take this times the pixel limit, in bytes: enough for 16-bit RGBA."""

_MAX_SEGMENTS = 500_000
# With these compressions, each strip or tile is an image whose own header sets its decoded size.
_NESTED = {
    COMPRESSION[name]: format
    for format, names in {
        "JPEG": ["JPEG", "ALT_JPEG", "JPEG_LOSSY"],
        "JPEG2000": ["JPEG2000", "JPEG_2000_LOSSY", "APERIO_JP2000_RGB", "APERIO_JP2000_YCBC"],
        "WEBP": ["WEBP", "WEBP_DEPRECATED"],
        "PNG": ["PNG"],
    }.items()
    for name in names
}
_PLAIN = frozenset(
    COMPRESSION[name]
    for name in ["NONE", "CCITTRLE", "CCITTFAX3", "CCITTFAX4", "LZW", "PACKBITS"]
    + ["ADOBE_DEFLATE", "DEFLATE", "LZMA", "ZSTD", "ZSTD_DEPRECATED"]
)
SPACES = {
    PHOTOMETRIC.MINISBLACK: "L",
    PHOTOMETRIC.MINISWHITE: "L",
    PHOTOMETRIC.MASK: "L",
    PHOTOMETRIC.PALETTE: "P",
    PHOTOMETRIC.RGB: "RGB",
    PHOTOMETRIC.SEPARATED: "CMYK",
    PHOTOMETRIC.YCBCR: "YCbCr",
    PHOTOMETRIC.CIELAB: "LAB",
}
# For these vendors' formats, tifffile would read every page on opening, or open other files.
_DISABLED_VENDORS: dict[str, Any] = dict.fromkeys(
    ["is_lsm", "is_ndpi", "is_scanimage", "is_mmstack", "is_ndtiff"], False
)

# tifffile logs every oddity of a file. The ones that matter are raised as errors.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


@contextmanager
def opened(file: IO[bytes], **options: Any) -> Iterator[TiffFile]:
    file.seek(0)
    try:
        with TiffFile(file, _multifile=False, **_DISABLED_VENDORS | options) as tiff:
            yield tiff
    except Error:
        raise
    except Exception as error:  # tifffile and its codecs raise all kinds of error on damage.
        raise UnreadableError(f"the image is damaged: {error}", code="unreadable_image") from error


def directory_at(file: TiffFile, offset: int) -> TiffPage:
    file.filehandle.seek(offset)
    return TiffPage(file, 0)


def check(directory: TiffPage, limits: Limits, count: int) -> None:
    """Refuse a directory that cannot be decoded, or if `count` such would exceed the limits."""
    if not directory.size:
        raise ValueError("it has no pixels")
    check_pixels(Size(int(directory.imagewidth), int(directory.imagelength)), limits)
    check_length(sum(directory.databytecounts), limits)
    if (dtype := directory.dtype) is None or dtype.kind not in "buif":
        raise UnsupportedError(f"a TIFF's samples cannot be {dtype or 'of this type'}")
    if directory.photometric not in SPACES or directory.compression not in {*_PLAIN, *_NESTED}:
        kind = directory.compression if directory.photometric in SPACES else directory.photometric
        raise UnsupportedError(
            f"a TIFF in {getattr(kind, 'name', kind)} is not read; save it as RGB, with LZW"
        )
    # Tiles may overhang the image by any amount.
    segments, most = prod(directory.chunked), BYTES_A_PIXEL * limits.max_pixels
    stored = max(directory.size, prod(directory.chunks) * segments) * dtype.itemsize
    if count * stored > most or count * segments > _MAX_SEGMENTS:
        raise TooLargeError(
            f"the TIFF's {count * directory.samplesperpixel} bands of {dtype} are over the limit "
            f"of {most / 1e6:g} MB, or of {_MAX_SEGMENTS:,} strips or tiles"
        )


def read(directory: TiffPage, skip: int = 0) -> NDArray[Any]:
    """Decode a directory's values. If one directory holds a whole stack, skip `skip` planes."""
    file = directory.parent
    if skip:
        assert directory.dtype is not None
        file.filehandle.seek(directory.dataoffsets[0] + skip * directory.nbytes)
        return file.filehandle.read_array(file.byteorder + directory.dtype.char, directory.size)
    if len(directory.dataoffsets) < prod(directory.chunked):
        raise ValueError("strips or tiles are missing")
    nested = _NESTED.get(COMPRESSION(directory.compression))
    for offset, length in zip(directory.dataoffsets, directory.databytecounts, strict=True):
        if length and offset + length > file.filehandle.size:
            raise ValueError("the file is truncated")
        if length and nested:
            file.filehandle.seek(offset)
            if _pixels(file.filehandle.read(length), nested) > 2 * prod(directory.chunks) + 2**16:
                raise ValueError("a strip or tile is larger than the header says")
    return directory.asarray(maxworkers=1)


def orientation(directory: TiffPage) -> int:
    xmp = directory.tags.valueof("XMP")
    stated = re.search(rb'tiff:Orientation(?:="|>)(\d)', xmp) if isinstance(xmp, bytes) else None
    turn = directory.tags.valueof("Orientation", int(stated[1]) if stated else 1)
    return int(turn) if turn in range(1, 9) else 1


def bands_of(
    directory: TiffPage, names: Sequence[str | None], *, are_planes: bool, is_tinted: bool
) -> Bands:
    """A directory's bands, one for each name. With `is_tinted`, a palette only colours grey."""
    count, tags, extras = len(names), directory.tags, directory.extrasamples
    space = "L" if are_planes else SPACES[PHOTOMETRIC(directory.photometric)]
    if space == "YCbCr" and directory.compression in _NESTED:
        space = "RGB"  # The codec has converted it.
    if count < Image.getmodebands(space):
        raise ValueError(f"{space} needs more than its {count} bands")
    alphas = [band for band, kind in enumerate(extras, count - len(extras)) if kind and band > 0]
    if space == "RGB" and count == 4 and not extras:
        alphas = [3]  # OpenCV writes alpha without tagging it.
    alpha = alphas[0] if alphas and not are_planes and space != "P" else None
    palette = None
    if space == "P":
        table = np.asarray(directory.colormap).T
        palette = np.asarray(table >> 8 if table.max() > 255 else table, np.uint8).tobytes()
        space, names = ("L", names[:1]) if is_tinted else (space, COLOURS)
    elif space == "RGB" and not any(names):
        names = [*COLOURS, *names[3:]]
    no_data = tags.valueof("GDAL_NODATA")
    return Bands(
        names=tuple(names),
        space=space,
        alpha=alpha,
        is_premultiplied=EXTRASAMPLE.ASSOCALPHA in extras,
        is_inverted=directory.photometric == PHOTOMETRIC.MINISWHITE,
        are_planes=are_planes,
        bits=directory.bitspersample if isinstance(directory.bitspersample, int) else 8,
        palette=palette,
        no_data=float(no_data.replace(",", ".")) if no_data else None,
        profile=tags.valueof("InterColorProfile"),
        is_map=any(code in tags for code in PLACE_TAGS),
        is_array=directory.software == "tifffile.py",
    )


def _pixels(segment: bytes, format: str) -> int:
    if format == "JPEG":  # Pillow cannot open a 12-bit JPEG.
        return int(prod(jpeg_shape(segment)[1:3]))
    return prod(Image.open(io.BytesIO(segment), formats=[format]).size)
