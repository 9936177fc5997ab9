import base64
import contextlib
import io
import struct
import warnings
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from everseg_core.errors import Error, TooLargeError, UnreadableError, UnsupportedError
from everseg_core.media import photo as images
from everseg_core.media.photo import Limits, Photo, Size
from tests.support import CAT

# 48x32, in four flat quarters.
PIXELS = np.kron(
    [[[255, 0, 0], [0, 160, 0]], [[0, 0, 255], [40, 40, 40]]], np.ones((16, 24, 1), int)
)
PICTURE = Image.fromarray(PIXELS.astype(np.uint8))
FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF"]


def saved(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def decoded(data):
    photo = Photo.from_bytes(data)
    image = photo.decode()
    assert (image.mode, image.size) == ("RGB", photo.size)
    return np.asarray(image, int)


def difference(data, expected):
    return np.abs(decoded(data) - np.asarray(expected, int)).mean()


def exif(orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags


def png_declaring(width, height):
    data = saved(PICTURE, "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize("mode", ["RGBA", "P", "LA", "RGB", "I;16"])
def test_transparency_is_flattened_on_white(mode):
    hidden = {"RGBA": (9, 9, 9, 0), "LA": (9, 0), "RGB": (9, 9, 9)}.get(mode, 9)
    image = Image.new(mode, (2, 1), (0, 0, 0, 255)[-len(mode) :] if "A" in mode else 0)
    image.putpixel((0, 0), hidden)
    options = {} if "A" in mode else {"transparency": hidden}
    if mode == "P":
        image.putpalette([0] * 30)
    assert decoded(saved(image, "PNG", **options)).tolist() == [[[255] * 3, [0] * 3]]


@pytest.mark.parametrize(
    ("mode", "options"), [("L", {}), ("CMYK", {}), ("CMYK", {"icc_profile": b"junk"})]
)
def test_grey_and_cmyk_jpeg(mode, options):
    image = PICTURE.convert(mode)
    assert difference(saved(image, "JPEG", quality=95, **options), image.convert("RGB")) < 2


def test_cmyk_goes_through_its_profile():
    # A press whose inks are all grey: one table from CMYK to Lab, light only with no ink at all.
    ramp = bytes(range(256))
    table = (
        b"mft1"
        + bytes(4)
        + bytes([4, 3, 2, 0])
        + struct.pack(">9i", *np.eye(3, dtype=int).ravel() << 16)
    )
    table += ramp * 4 + bytes([255, 128, 128]) + bytes([0, 128, 128]) * 15 + ramp * 3
    header = (
        struct.pack(">I4xI", 144 + len(table), 0x02100000) + b"prtrCMYKLab " + bytes(12) + b"acsp"
    )
    profile = header.ljust(128, b"\0") + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    cyan = Image.new("CMYK", (8, 8), (255, 0, 0, 0))
    assert decoded(saved(cyan, "JPEG", icc_profile=profile)).max() < 10


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("white", [4095, 65535])
@pytest.mark.parametrize("colour", [True, False])
def test_16_bits_are_scaled_to_their_range(suffix, white, colour):
    picture = PIXELS if colour else PIXELS[..., [0, 0, 0]]
    deep = np.rint(picture[..., ::-1] / 255 * white).astype(np.uint16)
    assert (
        difference(cv2.imencode(suffix, deep if colour else deep[..., 0])[1].tobytes(), picture)
        == 0
    )


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([-1000, 0, 3000], np.int16, [0, 64, 255]),
        ([0, 2**20, 2**22], np.int32, [0, 64, 255]),
        ([0.25, np.nan, 1, -np.inf, -3.4e38], np.float32, [64, 0, 255, 0, 0]),
        ([0, 0], np.uint16, [0, 0]),
        ([np.nan, np.nan], np.float32, [0, 0]),
    ],
)
def test_signed_and_float_tiff(values, dtype, expected):
    data = cv2.imencode(".tiff", np.array([values], dtype))[1].tobytes()
    assert decoded(data)[0, :, 0].tolist() == expected


@pytest.mark.parametrize("format", ["MPO", "GIF", "WEBP", "PNG", "TIFF"])
def test_the_first_frame(format):
    data = saved(PICTURE, format, save_all=True, append_images=[ImageOps.invert(PICTURE)])
    assert difference(data, PIXELS) < 8


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("JPEG", {}),
        ("PNG", {}),
        ("WEBP", {}),
        ("TIFF", {}),
        ("TIFF", {"compression": "tiff_lzw"}),
        ("AVIF", {}),
    ],
)
def test_exif_orientation(format, options, orientation):
    expected = ImageOps.exif_transpose(
        Image.open(io.BytesIO(saved(PICTURE, "PNG", exif=exif(orientation))))
    )
    assert difference(saved(PICTURE, format, exif=exif(orientation), **options), expected) < 8


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_damaged_exif_is_ignored(format):
    assert difference(saved(PICTURE, format, exif=b"Exif\0\0nonsense"), PIXELS) < 8


def test_a_reduced_jpeg_is_still_large_enough():
    photo = Photo.from_bytes(saved(PICTURE.resize((800, 400)), "JPEG", exif=exif(6)))
    assert photo.decode(Size(100, 200)).size == (100, 200)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("share", [0.02, 0.5, 0.9])
def test_truncation_is_found_by_the_quick_check(format, share):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    data = saved(Image.fromarray(noise), format)
    Photo.from_bytes(data).verify()
    with pytest.raises(UnreadableError):
        Photo.from_bytes(data[: int(len(data) * share)]).verify()


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (b"", UnreadableError, "empty"),
        (b"\xff\xd8\xff\xe0", UnreadableError, "damaged"),
        (b"<html></html>", UnsupportedError, "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", UnsupportedError, "not an image"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", UnsupportedError, r"HEIC.*everseg\[heic\]"),
        (png_declaring(40_000, 40_000), TooLargeError, "120 megapixels"),
        (png_declaring(11_000, 11_000), TooLargeError, "120 megapixels"),
    ],
    ids=["empty", "header", "text", "eps", "heic", "gigapixel", "just over"],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_refusals(monkeypatch, data, error, message):
    monkeypatch.setattr(images, "FORMATS", FORMATS)
    with pytest.raises(error, match=message):
        Photo.from_bytes(data)


@pytest.mark.parametrize(
    ("side", "limits"), [(10_900, Limits()), (20_000, Limits(max_pixels=20_000**2))]
)
def test_our_limit_decides_and_not_pillows(monkeypatch, side, limits):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 89_478_485)
    with warnings.catch_warnings(action="error"):
        assert Photo.from_bytes(png_declaring(side, side), limits).size == (side, side)


def test_a_file_is_named(tmp_path):
    (tmp_path / "big.png").write_bytes(saved(PICTURE, "PNG"))
    with pytest.raises(TooLargeError, match=r"big\.png"):
        Photo.from_path(tmp_path / "big.png", Limits(max_bytes=10))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(edits=st.dictionaries(st.integers(0, 160), st.integers(0, 255), min_size=1, max_size=4))
def test_a_damaged_header_raises_only_our_errors(format, edits):
    data = bytearray(saved(PICTURE, format, exif=exif(6)))
    for position, value in edits.items():
        data[position % len(data)] = value
    with contextlib.suppress(Error):
        photo = Photo.from_bytes(bytes(data), Limits(max_pixels=10**6))
        assert photo.decode().size == photo.size


@pytest.mark.parametrize("size", [(1, 119_000_000), (20_000_000, 1), (65_536, 2)])
def test_a_side_has_a_limit(size):
    with pytest.raises(TooLargeError, match="65,535 pixels a side"):
        Photo.from_bytes(png_declaring(*size))


@pytest.mark.parametrize("form", ['{{"image": "{}"}}', "data:image/png;base64,{}", "{}"])
def test_base64_is_named(form):
    body = form.format(base64.b64encode(saved(PICTURE, "PNG")).decode())
    with pytest.raises(UnsupportedError, match=r"base64.*bytes"):
        Photo.from_bytes(body.encode())


def png_with_text(key, text, after_pixels):
    data = saved(PICTURE, "PNG")
    body = b"iTXt" + key + bytes(5) + text
    chunk = struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
    position = -12 if after_pixels else 33
    return data[:position] + chunk + data[position:]


XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
EXIF_TEXT = b"\nexif\n32\n" + exif(6).tobytes().hex().encode()


@pytest.mark.parametrize(
    "data",
    [
        saved(PICTURE, "JPEG", xmp=XMP),
        saved(PICTURE, "WEBP", xmp=XMP),
        saved(PICTURE, "TIFF", tiffinfo={700: XMP}),
        *(png_with_text(b"XML:com.adobe.xmp", XMP, late) for late in (False, True)),
        *(png_with_text(b"Raw profile type exif", EXIF_TEXT, late) for late in (False, True)),
    ],
    ids=range(7),
)
def test_a_turn_outside_the_exif_block_holds_for_size_pixels_and_masks(data):
    assert difference(data, np.rot90(PIXELS, -1)) < 8
    assert Photo.from_bytes(data).decode_raw().size == (32, 48)


def saved_jpeg(mode="RGB", size=None, **options):
    image = Image.open(CAT).convert(mode)
    (image.resize(size) if size else image).save(buffer := io.BytesIO(), "JPEG", **options)
    return buffer.getvalue()


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize(
    ("data", "is_plain"),
    [
        (saved_jpeg(), True),
        (saved_jpeg("L"), True),
        (saved_jpeg(progressive=True, subsampling=0), True),
        (saved_jpeg(keep_rgb=True), True),
        (saved_jpeg("CMYK"), False),
        (saved_jpeg(exif=turned(3)), False),
        (saved_jpeg(exif=turned(6)), False),
        (saved_jpeg(size=(2000, 1400)), False),
        (saved_jpeg(size=(3000, 100)), True),
    ],
    ids=lambda given: str(given) if isinstance(given, bool) else str(len(given)),
)
def test_the_decoding_beside_a_gpu_gives_the_usual_pixels(data, is_plain):
    from everseg_cascade.networks.geometry import Geometry
    from everseg_cascade.networks.torch_runtime.resizing import decode

    photo, geometry = Photo.from_bytes(data), Geometry(14)
    size = geometry.input_size(photo.size)
    assert (photo.decode_plain_jpeg(size) is not None) == is_plain
    assert np.abs(decode(photo, size) - geometry.decode(photo).astype(int)).max() <= 1


def test_a_truncated_jpeg_is_left_to_the_decoder_that_refuses_it():
    photo = Photo.from_bytes(saved_jpeg()[:-2000])
    assert photo.decode_plain_jpeg(photo.size) is None
