import io

import numpy as np
import pytest
import tifffile

from everseg_core.errors import TooLargeError, UnsupportedError
from everseg_core.media.photo import Limits, Photo
from tests.core.media.test_photo import PICTURE, PIXELS, difference, saved

DEEP = (PIXELS * 16).astype(np.uint16)
GREY = PIXELS[..., 0]
NEAR_INFRARED = np.dstack([DEEP, np.full_like(DEEP[..., 0], 900)])
BANDS = {"photometric": "minisblack", "planarconfig": "contig"}


def tiff(values, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, values, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (PIXELS / 255, {"photometric": "rgb"}),
        (DEEP, BANDS),
        (NEAR_INFRARED, {"photometric": "rgb", "extrasamples": ["unspecified"]}),
        (np.moveaxis(DEEP, -1, 0), {"photometric": "rgb", "planarconfig": "separate"}),
        (DEEP, {"bigtiff": True, "byteorder": ">", "tile": (16, 16), "compression": "zstd"}),
    ],
    ids=["floats", "grey bands", "near infrared", "planes", "big and tiled"],
)
def test_colour(values, options):
    assert difference(tiff(values, **options), PIXELS) == 0


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_min_is_white(dtype):
    values = (255 - GREY).astype(dtype) * dtype(np.iinfo(dtype).max // 255)
    assert difference(tiff(values, photometric="miniswhite"), GREY[..., None]) == 0


@pytest.mark.parametrize(("dtype", "gap"), [(np.float32, -9999), (np.uint16, 65535)])
def test_no_data_is_left_out_of_the_range(dtype, gap):
    data = tiff(np.where(GREY, GREY, gap).astype(dtype), extratags=[(42113, "s", 0, str(gap))])
    assert difference(data, GREY[..., None]) == 0


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("1", "group4"), ("1", "group3"), ("1", "raw"), ("P", "packbits"), ("CMYK", "tiff_lzw")]
    + [("RGB", "jpeg"), ("YCbCr", "jpeg"), ("YCbCr", "raw"), ("RGBA", "raw"), ("LA", "raw")]
    + [("LAB", "raw")],
)
def test_what_editors_and_scanners_save(mode, compression):
    image = PICTURE.convert(mode)
    assert difference(saved(image, "TIFF", compression=compression), image.convert("RGB")) < 4


GEO = [(33550, "d", 3, (0.5, 0.5, 0))]
RAMP = np.tile(np.linspace(20, 200, 48).astype(np.uint8), (32, 1))
LEFT = np.arange(48) < 12


@pytest.mark.parametrize(
    ("band", "tags", "is_alpha"),
    [
        (RAMP, [], False),
        (RAMP, GEO, False),
        (np.where(LEFT, 0, RAMP + 55), GEO, False),
        (np.where(LEFT, 0, RAMP | 255), GEO, True),
        (RAMP + 55, [], True),
        (RAMP * 0 + 128, [], True),
    ],
    ids=["infrared", "on a map", "with a margin and glints", "a map's mask", "a fade", "a veil"],
)
def test_a_fourth_band_is_transparency_only_where_it_looks_so(band, tags, is_alpha):
    bands = np.dstack([PIXELS, band]).astype(np.uint8)
    data = tiff(bands, photometric="rgb", extrasamples=["unassalpha"], extratags=tags)
    opacity = band[..., None] / 255 if is_alpha else 1
    assert difference(data, PIXELS * opacity + 255 * (1 - opacity)) < 1


def test_a_mask_keeps_its_values():
    values = np.array([[0, 300, 70_000]], np.uint32)
    assert np.array_equal(Photo.from_bytes(tiff(values)).decode_raw(), values)
    with pytest.raises(UnsupportedError, match="6 bands"):
        Photo.from_bytes(tiff(np.dstack([DEEP, DEEP]), **BANDS)).decode_raw()


def test_bands_count_towards_the_limit():
    with pytest.raises(TooLargeError, match="6 bands"):
        Photo.from_bytes(tiff(np.dstack([DEEP, DEEP]), **BANDS), Limits(max_pixels=GREY.size))
