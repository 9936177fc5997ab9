import contextlib
import io

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from everseg_core.drawing.pictures import label_image
from everseg_core.errors import Error, TooLargeError, UnreadableError
from everseg_core.media.geotiff import georeferenced
from everseg_core.media.photo import Limits, Photo
from everseg_core.media.stacks import open_stack
from tests.core.media.test_tiff import tiff

STACK = np.random.default_rng(0).integers(0, 256, (5, 40, 48), np.uint8)
GEO = [
    (33550, "d", 3, (0.5, 0.5, 0)),
    (33922, "d", 6, (0, 0, 0, 500_000, 4_000_000, 0)),
    (34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32633)),
    (34737, "s", 0, "WGS 84|"),
]


def photos(data, **limits):
    with open_stack(io.BytesIO(data)) as stack:
        for page in stack:
            yield Photo.from_page(io.BytesIO(data), page, Limits(**limits))


def pages(data, **limits):
    return (np.asarray(photo.decode())[..., 0] for photo in photos(data, **limits))


def written(*images, **options):
    """Each image is its values and its own options."""
    with tifffile.TiffWriter(buffer := io.BytesIO(), **options) as file:
        for values, own in images:
            file.write(values, **own)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bigtiff": True, "byteorder": ">", "tile": (16, 16), "compression": "zstd"},
        {"rowsperstrip": 7, "compression": "lzw", "predictor": True},
        {"imagej": True, "metadata": {"axes": "ZYX"}},
        {"imagej": True, "metadata": {"axes": "TYX"}, "truncate": True},
        {"ome": True, "metadata": {"axes": "ZYX"}},
        {"truncate": True},
        {"metadata": None},
        {"volumetric": True, "tile": (2, 16, 16)},
        {"volumetric": True, "metadata": None},
    ],
)
def test_every_page_is_read_and_the_limit_is_a_page_s(options):
    data, limit = tiff(STACK, **options), 20_000 if "volumetric" in options else 5000
    assert np.array_equal(list(pages(data, max_bytes=limit)), STACK)
    assert Photo.from_bytes(data).pages == 5


@given(
    st.permutations("TZC"), st.sampled_from(["ome", "imagej", "shaped", "last"]), st.integers(0, 7)
)
def test_channels_make_one_page_and_time_and_depth_several(order, make, lengths):
    order = "TZC" if make == "imagej" else "".join(order)
    axes = order.replace("C", "") + "YXC" if make == "last" else f"{order}YX"
    sizes = {
        "T": 1 + lengths % 2,
        "Z": 1 + lengths // 2 % 2,
        "C": 2 + lengths // 4,
        "Y": 9,
        "X": 11,
    }
    values = np.random.default_rng(0).integers(0, 4096, [sizes[axis] for axis in axes], np.uint16)
    options = {make: True} if make in {"ome", "imagej"} else {}
    data = tiff(values, photometric="minisblack", metadata={"axes": axes}, **options)
    expected = np.moveaxis(values, axes.index("C"), -1).reshape(-1, 9, 11, sizes["C"])
    assert np.array_equal([photo.samples() for photo in photos(data)], expected)
    whole = Photo.from_bytes(data)
    assert whole.pages == len(expected) and whole.decode() == next(photos(data)).decode()


@pytest.mark.parametrize("count", [3, 4])
@pytest.mark.parametrize("axes", ["TYX", "ZYX", "zyx"])
def test_a_short_stack_that_tifffile_tagged_as_colour_is_a_stack(axes, count):
    as_by_default = {"photometric": "rgb", "planarconfig": "separate"}
    data = tiff(STACK[:count], metadata={"axes": axes}, **as_by_default)
    assert np.array_equal(list(pages(data)), STACK[:count])
    assert np.array_equal(Photo.from_bytes(data).decode().convert("L"), STACK[0])


@pytest.mark.parametrize("shape", [(40, 48, 2), (40, 48, 7), (3, 40, 48, 2)])
def test_an_array_that_tifffile_saved_a_page_a_row_has_its_channels_last(shape):
    values = np.random.default_rng(0).integers(0, 4096, shape, np.uint16)
    read = [photo.samples() for photo in photos(tiff(values))]
    assert np.array_equal(read, values.reshape(-1, *shape[-3:]))


SLIDE = np.dstack(STACK[:3])
PALETTE = np.arange(768, dtype="u2").reshape(3, -1) * 80
PLAIN = {"metadata": None}
APERIO = PLAIN | {"description": "Aperio Image Library\n48x40|MPP = 0.25", "tile": (16, 16)}


@pytest.mark.parametrize(
    "data",
    [
        written((SLIDE[::8, ::8], PLAIN | {"subfiletype": 1}), (SLIDE, PLAIN)),
        written((SLIDE[::8, ::8], PLAIN | {"subfiletype": 1, "subifds": 1}), (SLIDE, PLAIN)),
        written((SLIDE, PLAIN), (SLIDE[::2, ::2], PLAIN), (SLIDE[::4, ::4], PLAIN)),
        written((SLIDE, {"subifds": 1}), (SLIDE[::2, ::2], {"subfiletype": 1}), ome=True),
        written((SLIDE, {}), (SLIDE[:9], {"metadata": {"Name": "macro image"}}), ome=True),
        written(
            (SLIDE, APERIO), (SLIDE[::5, ::5], APERIO | {"tile": None}), (SLIDE[::2, ::2], APERIO)
        ),
    ],
    ids=["thumbnail first", "below its thumbnail", "levels", "OME's", "a macro", "Aperio's"],
)
def test_thumbnails_and_levels_are_no_pages(data):
    [page], whole = photos(data), Photo.from_bytes(data)
    assert whole.pages == 1
    assert np.array_equal(page.decode(), SLIDE) and np.array_equal(whole.decode(), SLIDE)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (STACK > 128, {"photometric": "miniswhite"}),
        (
            STACK,
            {"photometric": "palette", "colormap": PALETTE},
        ),
        (STACK, {"imagej": True, "metadata": {"axes": "ZYX"}, "colormap": PALETTE}),
        (np.stack([SLIDE] * 2), {"compression": "jpeg", "extratags": [(274, "H", 1, 6, False)]}),
        (
            np.stack([np.dstack([SLIDE, 255 * (STACK[4] > 99)])] * 2).astype("u1"),
            {"photometric": "rgb"},
        ),
        (np.stack([np.dstack(STACK[:4])] * 2), {"photometric": "separated"}),
        (STACK.astype(">f4"), {"extratags": [*GEO, (42113, "s", 0, "7")]}),
    ],
    ids=["bits", "palette", "tinted", "turned JPEG", "alpha", "CMYK", "map"],
)
def test_a_page_on_its_own_reads_as_it_does_in_its_stack(values, options):
    whole, page = Photo.from_bytes(data := tiff(values, **options)), next(photos(data))
    assert whole.decode() == page.decode() and whole.pixel_size == page.pixel_size
    assert np.array_equal(whole.samples(), page.samples(), equal_nan=True)


@pytest.mark.parametrize(
    "options", [{"imagej": True}, {"imagej": True, "truncate": True}, {"ome": True}]
)
def test_a_declared_stack_that_lacks_planes_is_refused(options):
    data = tiff(STACK, metadata={"axes": "TYX"}, **options)
    cut = data.replace(b'SizeT="5"', b'SizeT="6"') if "ome" in options else data[:5000]
    with pytest.raises(UnreadableError, match="truncated"):
        Photo.from_bytes(cut)


def ome(sizes, planes):
    xml = (
        '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="here"><Image>'
        f'<Pixels DimensionOrder="XYCZT" SizeX="48" SizeY="40" SizeZ="1" {sizes}>{planes}</Pixels>'
        "</Image></OME>"
    )
    return tiff(STACK[:2], description=xml, metadata=None)


def test_one_file_of_an_ome_dataset_gives_its_own_planes():
    planes = "".join(
        f'<TiffData FirstT="{t}" FirstC="{c}" IFD="{c}"><UUID FileName="x">{uuid}</UUID></TiffData>'
        for t, uuid in enumerate(["there", "here"])
        for c in range(2)
    )
    [page] = photos(ome('SizeC="2" SizeT="2"', planes))
    assert np.array_equal(page.samples(), np.dstack(STACK[:2]))


@pytest.mark.parametrize(
    "data",
    [
        ome('SizeC="1" SizeT="9000000000"', "<TiffData/>"),
        ome('SizeC="1" SizeT="2"', '<TiffData PlaneCount="9000000000"/>'),
        tiff(STACK[0], description='{"shape": [9000000000, 40, 48]}', metadata=None),
    ],
    ids=range(3),
)
def test_what_a_file_declares_is_limited_before_it_is_believed(data):
    with pytest.raises(TooLargeError, match="planes"):
        Photo.from_bytes(data)


def test_a_pages_channels_count_towards_the_limit():
    data = tiff(STACK.astype(np.uint16), imagej=True, metadata={"axes": "CYX"})
    with pytest.raises(TooLargeError, match="5 bands"):
        Photo.from_bytes(data, Limits(max_pixels=STACK[0].size))


@pytest.mark.parametrize("make", ["imagej", "ome"])
@given(edits=st.dictionaries(st.integers(-900, 400), st.integers(0, 255), min_size=1, max_size=3))
def test_a_damaged_stack_raises_only_our_errors(make, edits):
    data = bytearray(
        tiff(STACK[:4].reshape(2, 2, 40, 48), metadata={"axes": "TCYX"}, **{make: True})
    )
    for position, value in edits.items():
        data[position] = value
    with contextlib.suppress(Error):
        photo = Photo.from_bytes(bytes(data), Limits(max_pixels=10**6))
        assert photo.decode().size == photo.size


def test_overviews_are_no_pages_and_pages_may_differ():
    with tifffile.TiffWriter(buffer := io.BytesIO()) as file:
        file.write(STACK[0])
        file.write(STACK[0, ::2, ::2], subfiletype=1)
        file.write(np.full((16, 32, 3), 200, np.uint8), compression="jpeg")
    first, second = pages(buffer.getvalue())
    assert np.array_equal(first, STACK[0]) and np.array_equal(second, np.full((16, 32), 200))


def test_a_stack_that_is_cut_short_says_so():
    images = [Image.fromarray(page) for page in STACK]
    images[0].save(buffer := io.BytesIO(), "TIFF", save_all=True, append_images=images[1:])
    read = []
    with pytest.raises(UnreadableError, match="truncated"):
        read.extend(pages(buffer.getvalue()[: buffer.tell() // 2]))
    assert np.array_equal(read, STACK[:2])


@pytest.mark.parametrize(("highest_id", "order", "turn"), [(3, "<", 1), (300, ">", 6)])
def test_a_label_map_lies_where_its_geotiff_does(highest_id, order, turn):
    data = tiff(STACK[0] % 4, byteorder=order, extratags=[*GEO, (274, "H", 1, turn)])
    photo = Photo.from_bytes(data)
    labels = label_image(np.asarray(photo.decode_raw(), np.uint16), highest_id)
    with tifffile.TiffFile(io.BytesIO(georeferenced(labels, photo))) as file:
        assert file.geotiff_metadata == tifffile.TiffFile(io.BytesIO(data)).geotiff_metadata
        assert np.array_equal(file.asarray(), STACK[0] % 4)
    assert georeferenced(labels, Photo.from_bytes(tiff(STACK[0]))) is None
