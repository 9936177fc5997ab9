"""Crops against whole masks, measures against scikit-image, and the limits on objects."""

import io
from types import SimpleNamespace

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from pycocotools import mask as coco
from pytest import approx
from scipy.ndimage import gaussian_filter
from skimage import draw
from skimage.measure import label, regionprops
from skimage.morphology import thin

from everseg_cascade.classes.loaded import LoadedClass
from everseg_cascade.objects.listing import Detection, Found, list_objects, list_segments
from everseg_cascade.objects.measuring import measure
from everseg_cascade.objects.skeletons import skeleton
from everseg_core.answers import Segment
from everseg_core.masks.crops import Crop, crops_of
from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Photo, Size
from everseg_core.options import InstanceOptions, SegmentOptions
from tests.support import iou

SHAPES = st.tuples(st.integers(1, 12), st.integers(1, 12))


def blobs(seed, shape=(90, 120)):
    return label(gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1 + seed) > 0.02)


def photo_of(pixels, **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", **options)
    return Photo.from_bytes(buffer.getvalue())


def member(name="cell", **settings):
    return LoadedClass(name, 1, "default", "", SimpleNamespace(), None, **settings)


@given(arrays(np.uint8, SHAPES, elements=st.integers(0, 3)))
def test_crops_and_run_lengths_say_what_whole_masks_do(numbers):
    crops = crops_of(numbers)
    assert list(crops) == [number for number in np.unique(numbers) if number]
    some = [Rle.encode(mask) for mask in (numbers > 3, numbers > 1, numbers % 2 == 1)]
    assert Rle.union(some) == Rle.encode(numbers > 0) and Rle.union(some[:1]) == some[0]
    for number, crop in crops.items():
        assert crop.overlap(Crop(numbers[1:, 2:] > 0, 2, 1)) == (numbers[1:, 2:] == number).sum()
        whole = Rle.encode(numbers == number)
        assert Rle.from_crop(crop, Size(*numbers.shape[::-1])) == whole
        back = whole.crop()
        assert back.window == crop.window and np.array_equal(back.mask, crop.mask)


def test_a_crop_comes_back_from_far_into_a_vast_photo_and_from_none():
    crop = Crop(np.tri(5, dtype=bool), 9_000, 11_000)
    back = Rle.from_crop(crop, Size(10_000, 12_000)).crop()
    assert back.window == crop.window and np.array_equal(back.mask, crop.mask)
    assert Rle.encode(np.zeros((4, 5), bool)).crop().area == 0


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("side", [1, 0.25])
def test_measures_are_those_of_scikit_image(seed, side):
    numbers = blobs(seed)
    samples = np.random.default_rng(0).integers(0, 4096, (*numbers.shape, 2), np.uint16)
    crops = crops_of(numbers)
    for region in regionprops(numbers, samples, spacing=(side, side)):
        crop = crops[region.label]
        ours = measure(crop, samples, side).model_dump(exclude={"skeleton_length", "max_width"})
        for name, value in ours.items():
            assert value == approx(region[name], abs=1e-5), name
        assert np.array_equal(skeleton(crop), thin(crop.padded()))


@pytest.mark.parametrize("width", [1, 2, 5, 8])
def test_a_bar_has_its_length_and_its_very_width(width):
    found = measure(Crop(np.ones((width, 200), bool)), np.zeros((width, 200, 1)), 2)
    assert found.max_width == 2 * width
    assert found.skeleton_length == approx(2 * (200 - width), abs=2)


def test_a_slanting_line_and_a_ring_are_measured_along_themselves():
    line, ring = np.eye(101, dtype=bool), np.zeros((101, 101), bool)
    ring[draw.disk((50, 50), 44)], ring[draw.disk((50, 50), 36)] = True, False
    straight, bent = (measure(Crop(mask), np.zeros((101, 101, 1))) for mask in (line, ring))
    assert straight.skeleton_length == approx(100 * 2**0.5)
    assert bent.skeleton_length == approx(2 * np.pi * 40, rel=0.06)
    assert bent.max_width == approx(8, abs=0.6)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_samples_are_upright(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    photo = photo_of(np.arange(36, dtype=np.uint8).reshape(3, 4, 3), exif=exif)
    assert np.array_equal(photo.samples(), photo.decode())


def test_intensity_is_of_the_files_own_values_without_its_gaps():
    def means(data):
        return measure(Crop(np.ones((2, 2), bool)), Photo.from_bytes(data).samples()).intensity_mean

    def tiff(values, **options):
        tifffile.imwrite(buffer := io.BytesIO(), values, photometric="minisblack", **options)
        return buffer.getvalue()

    deep = np.tile(np.array([1000, 2000, 3000, 4, 5], np.uint16), (2, 2, 1))
    assert means(imagecodecs.png_encode(deep[..., :3].copy())) == [1000, 2000, 3000]
    assert means(imagecodecs.png_encode(deep[..., 0].copy())) == [1000]
    assert means(tiff(deep, planarconfig="contig")) == [1000, 2000, 3000, 4, 5]
    gaps = np.array([[-9999, 1], [2, 3]], np.int16)
    assert means(tiff(gaps, extratags=[(42113, "s", 0, "-9999")])) == [2]
    assert means(tiff(np.full((2, 2), np.nan, np.float32))) == [None]
    with np.errstate(over="raise"):
        assert means(tiff(np.array([[1, 3], [np.inf, 2]], np.float16))) == [2]


def test_min_area_comes_before_max_objects_and_only_a_cap_that_cuts_is_reported():
    photo = photo_of(np.zeros((20, 100), np.uint8))
    squares = [Detection(Crop(np.ones((n, n), bool), 10 * n, 0), 1 / n) for n in range(1, 7)]

    def ask(own=None, met=False, **options):
        found = [Found(member(min_area=own), squares[::-1], met), Found(member("b"), squares[5:])]
        answer = list_objects(found, photo, InstanceOptions(**options), 1)
        return [one.area for one in answer.instances if one.label == "cell"], answer.truncated

    assert ask(max_objects=6) == ([1, 4, 9, 16, 25, 36], [])
    assert ask(max_objects=2, min_area=9) == ([9, 16], ["cell"])
    assert ask(own=25, max_objects=2) == ([25, 36], [])
    assert ask(own=25, min_area=0, met=True) == ([1, 4, 9, 16, 25, 36], ["cell"])


def test_objects_come_back_as_polygons_and_as_a_map_of_their_numbers():
    numbers = blobs(1)
    found = Found(member(), [Detection(crop, 1 / n) for n, crop in crops_of(numbers).items()])
    answer = list_objects([found], photo_of(numbers.astype(np.uint8)), InstanceOptions(), 1)
    assert answer.counts == {"cell": numbers.max()}
    assert np.array_equal(answer.object_map(), numbers)
    assert np.array_equal(answer.label_map(), numbers > 0)
    for one in answer.instances:
        drawn = coco.decode(coco.merge(coco.frPyObjects(one.polygons, *numbers.shape)))
        assert iou(drawn > 0, one.mask) > 0.97


def test_a_segment_loses_its_small_parts_and_is_measured_without_them():
    pixels = np.zeros((20, 30), np.uint8)
    pixels[2:4, 2:4], pixels[10:15, 20:26] = 50, 200
    fields = {"label": "cell", "id": 1, "layer": "default", "score": 1, "confidence": 1}
    whole = Segment(**fields, area=34, bbox=(2, 2, 24, 13), rle=Rle.encode(pixels > 0))

    def ask(**options):
        return list_segments([whole], [member()], photo_of(pixels), SegmentOptions(**options))

    [large] = ask(min_area=5, pixel_size=2)
    assert (large.area, large.bbox) == (30, (20, 10, 6, 5))
    assert (large.measures.area, large.measures.intensity_mean) == (120, [200])
    assert ask(min_area=4) == [whole] and ask(min_area=31) == []
