import io

import numpy as np
import pytest
import tifffile
from PIL import Image

from everseg_core.drawing.pictures import label_image
from everseg_core.errors import UnreadableError
from everseg_core.media.geotiff import georeferenced
from everseg_core.media.photo import Limits, Photo
from everseg_core.media.stacks import list_pages, read_page
from tests.core.media.test_tiff import tiff

STACK = np.random.default_rng(0).integers(0, 256, (5, 40, 48), np.uint8)
GEO = [
    (33550, "d", 3, (0.5, 0.5, 0)),
    (33922, "d", 6, (0, 0, 0, 500_000, 4_000_000, 0)),
    (34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32633)),
    (34737, "s", 0, "WGS 84|"),
]


def pages(data, **limits):
    file = io.BytesIO(data)
    for page in list_pages(file):
        yield np.asarray(read_page(io.BytesIO(data), page, Limits(**limits)).decode())[..., 0]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bigtiff": True, "byteorder": ">", "tile": (16, 16), "compression": "zstd"},
        {"rowsperstrip": 7, "compression": "lzw", "predictor": True},
        {"imagej": True},
        {"imagej": True, "truncate": True},
        {"ome": True},
    ],
)
def test_every_page_is_read_and_the_limit_is_a_page_s(options):
    assert np.array_equal(list(pages(tiff(STACK, **options), max_bytes=5000)), STACK)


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
