"""Channels, ranges, no-data and pixel sizes."""

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from everseg._images import to_photo
from everseg_core.errors import ParameterError
from everseg_core.media.info import PhotoInfo
from everseg_core.media.metadata import without_metadata
from everseg_core.media.photo import FORMATS, Photo
from everseg_core.options import Reading
from tests.core.media.test_photo import PICTURE, PIXELS, difference, saved
from tests.core.media.test_stacks import APERIO, GEO, PLAIN, photos, written
from tests.core.media.test_tiff import BANDS, DEEP, tiff

STAINS = np.zeros((5, 32, 48), np.uint16) + 100
for _n in range(5):
    STAINS[_n, 4:12, 9 * _n : 9 * _n + 6] += 10 * 4**_n
NAMES = ["DAPI", "GFP", "488", "Cy5", "gfp"]
MARGIN = np.tile(np.arange(48) >= 40, (32, 1))


def named(count, **metadata):
    metadata |= {"axes": "CYX", "Channel": {"Name": NAMES[:count]}}
    return tiff(STAINS[:count], ome=True, photometric="minisblack", metadata=metadata)


def read(data, **reading):
    return Photo.from_bytes(data).read_as(Reading.checked(**reading))


def lit(photo):
    """The stains that show."""
    return [n for n in range(5) if max(photo.decode().getpixel((9 * n + 2, 8))) == 255]


@pytest.mark.parametrize(
    ("data", "shown"),
    [(named(2), [0, 1]), (named(3), [0, 1, 2]), (tiff(np.dstack(STAINS[:2]), **BANDS), [0, 1])]
    + [(tiff(np.dstack(STAINS[:2]), **BANDS, extrasamples=["unassalpha"]), [0, 1])],
    ids=["two", "three", "two bands", "one as alpha"],
)
def test_two_or_three_channels_are_all_shown_however_dim(data, shown):
    assert lit(read(data)) == shown


@pytest.mark.parametrize(
    "data",
    [named(4), tiff(STAINS[:4], photometric="rgb"), tiff(np.dstack(STAINS), **BANDS)]
    + [tiff(np.dstack(STAINS[:4] // 3).astype(np.uint8), photometric="rgb")],
    ids=["named", "one as alpha", "bands", "8 bits"],
)
def test_more_are_refused_until_some_are_chosen(data):
    with pytest.raises(ParameterError, match=r"has [45] channels: 1.*`channels`"):
        read(data).decode()
    assert PhotoInfo.of(read(data)).shown == []
    assert np.asarray(read(data, channels=4).decode())[..., 0].argmax() == STAINS[3].argmax()


@pytest.mark.parametrize(
    ("asked", "shown"), [(2, [1]), ("dapi", [0]), ("Cy5, 1", [0, 3]), (["488", 5, "1"], [0, 2, 4])]
)
def test_channels_go_by_number_or_name_and_all_are_measured(asked, shown):
    photo = read(named(5), channels=asked)
    assert lit(photo) == shown and np.array_equal(photo.samples(), np.dstack(STAINS))


@pytest.mark.parametrize(
    ("reading", "cause"),
    [
        ({"channels": 0}, r"1 \(DAPI\).*none is '0'"),
        ({"channels": "GFP"}, "several are called"),
        ({"channels": "1,2,3,4"}, "at most 3"),
        ({"value_range": "9,9"}, "LOW,HIGH"),
        ({"value_range": 9}, "LOW,HIGH"),
        ({"value_range": "0,nan"}, "value_range"),
    ],
)
def test_a_wrong_choice_is_refused(reading, cause):
    with pytest.raises(ParameterError, match=cause):
        read(named(5), **reading)


def test_imagej_and_gdal_name_their_channels():
    imagej = tiff(STAINS[:2], imagej=True, metadata={"axes": "CYX", "Labels": ["a\x1b", "b\nmore"]})
    assert read(imagej).bands.names == ("a", "b")
    bands = enumerate(["Blue", "Green", "Red", "NIR"])
    items = "".join(f'<Item sample="{n}" role="description">{name}</Item>' for n, name in bands)
    tag = (42112, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>")
    values = np.dstack([DEEP[..., ::-1], DEEP[..., 0]])
    assert difference(tiff(values, **BANDS, extratags=[tag]), PIXELS) == 0


@pytest.mark.parametrize("format", [format for format in FORMATS if format != "HEIF"])
def test_a_reading_travels_with_its_file(format):
    photo = read(data := saved(PICTURE, format), channels="green")
    green = np.asarray(Photo.from_bytes(data).decode())[..., [1, 1, 1]]
    for file in (photo.file, without_metadata(photo)):
        assert difference(file, green) == 0
    assert Photo.from_bytes(photo.file).data == data and photo.decode_plain_jpeg(photo.size) is None


@pytest.mark.parametrize("data", [tiff(STAINS[2]), imagecodecs.png_encode(STAINS[2])], ids=range(2))
def test_a_range_scales_a_deep_image(data):
    assert np.unique(read(data, value_range="0,510").decode()).tolist() == [50, 130]


def test_imagejs_signed_values_are_signed():
    description = "ImageJ=1.54f\ncf=0\nc0=-32768.0\nc1=1.0\nvunit=Gray Value\n"
    data = tiff(np.array([[32_000, 33_000]], np.uint16), description=description, metadata=None)
    assert read(data).samples().ravel().tolist() == [-768, 232]


def test_jpeg_of_12_bits_and_aperios_jpeg_2000():
    twelve = tiff(DEEP[..., 0], compression="jpeg", bitspersample=12, compressionargs={"level": 99})
    assert difference(twelve, PIXELS[..., :1]) < 2
    assert difference(tiff(PIXELS.astype("u1"), compression=33005, **APERIO), PIXELS) < 2


@pytest.mark.parametrize(
    "data",
    [
        tiff(np.dstack([PIXELS, 255 * ~MARGIN]).astype("u1"), photometric="rgb", extratags=GEO),
        tiff(np.where(MARGIN[..., None], 9, PIXELS).astype("u1"), extratags=[(42113, "s", 0, "9")]),
        tiff(np.where(MARGIN, np.nan, PIXELS[..., 0])),
        written(
            (PIXELS.astype("u1"), PLAIN),
            (~MARGIN, PLAIN | {"photometric": "mask", "subfiletype": 4}),
        ),
        saved(Image.fromarray(np.dstack([PIXELS, 255 * ~MARGIN]).astype("u1")), "PNG"),
    ],
    ids=["alpha", "a value", "NaN", "a mask", "PNG"],
)
def test_no_data(data):
    assert np.array_equal(read(data).no_data, MARGIN)
    if read(data).page:
        assert np.array_equal(next(photos(data)).no_data, MARGIN)


def geo(*keys):
    directory = (1, 1, 0, len(keys), *(n for key, value in keys for n in (key, 0, 1, value)))
    return tiff(STAINS[0], extratags=[*GEO[:2], (34735, "H", len(directory), directory)])


def imagej(resolution, unit):
    return tiff(STAINS[0], imagej=True, resolution=resolution, metadata={"unit": unit})


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (named(2, PhysicalSizeX=0.65, PhysicalSizeY=0.65), (0.65, "µm")),
        (named(2, PhysicalSizeX=80, PhysicalSizeXUnit="nm"), (80, "nm")),
        (imagej((4, 4), "micron"), (0.25, "µm")),
        (imagej((4, 4), "\\u00B5m"), (0.25, "µm")),
        (imagej((4, 4), "nm"), (0.25, "nm")),
        (imagej((4, 2), "um"), None),
        (imagej((4, 4), "pixel"), None),
        (imagej((72, 72), "inch"), None),
        (tiff(PIXELS.astype("u1"), **APERIO), (0.25, "µm")),
        (tiff(STAINS[0], resolution=(20_000, 20_000), resolutionunit="centimeter"), (0.5, "µm")),
        (tiff(STAINS[0], resolution=(300, 300), resolutionunit="inch"), None),
        (tiff(STAINS[0]), None),
        (geo((1024, 1), (3072, 32633)), (0.5, "m")),
        (geo((1024, 1), (3072, 2263), (3076, 9003)), (0.5, "ft")),
        (geo((1024, 1), (3072, 3857), (3076, 9001)), None),
        (geo((1024, 2), (2048, 4326)), None),
    ],
    ids=range(16),
)
def test_a_pixel_has_a_size_where_the_file_states_a_length(data, expected):
    assert read(data).pixel_size == next(photos(data)).pixel_size == expected


@pytest.mark.parametrize("values", [PIXELS / 255, DEEP, (PIXELS[..., :1] * 9).astype(np.int32)])
def test_an_array_of_any_depth_is_an_image(values):
    photo = to_photo(values)
    assert np.array_equal(photo.samples(), values)
    assert difference(photo.data, PIXELS[..., : values.shape[2]]) == 0
