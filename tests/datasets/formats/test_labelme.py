import base64

import numpy as np
import pytest

from everseg_core.errors import Error
from everseg_datasets import open_dataset
from tests.datasets.building import PHOTO, box, load, to_bytes, warned, write

PATCH = base64.b64encode(to_bytes(np.ones((10, 10), np.uint8))).decode()


def shape(kind, *points, label="cat", **fields):
    return {"label": label, "shape_type": kind, "points": points} | fields


SQUARE = shape("rectangle", (10, 5), (20, 15))


def document(*shapes, path="a.jpg", **fields):
    return {"shapes": shapes, "imagePath": path, "imageWidth": 40, "imageHeight": 30} | fields


def drawn(tmp_path, *shapes):
    return load(tmp_path, {"a.jpg": PHOTO, "a.json": document(*shapes)}).samples[0].read_masks()


@pytest.mark.parametrize(
    "square",
    [
        SQUARE,
        shape("rectangle", (20, 5), (10, 15)),
        shape("rectangle", (20, 15), (10, 5), (10, 15), (20, 5)),
        shape(None, (10, 5), (20, 5), (20, 15), (10, 15)),
        shape("mask", (10, 5), (19, 14), mask=PATCH),
    ],
)
def test_squares(tmp_path, square):
    assert np.array_equal(drawn(tmp_path, square).by_class["cat"], box(10, 5, 20, 15))


@pytest.mark.parametrize(
    ("figure", "area"),
    [
        (shape("circle", (20, 15), (14, 23)), 314),
        (shape("point", (20, 15)), 79),
        (shape("line", (5, 15), (34, 15)), 300),
    ],
)
def test_round_and_thin_shapes(tmp_path, figure, area):
    mask = drawn(tmp_path, figure).by_class["cat"]
    assert mask.sum() == pytest.approx(area, rel=0.05)
    assert np.argwhere(mask).mean(0) == pytest.approx([15, 20], abs=1)


def test_background_cuts_a_hole_and_ignore_is_void(tmp_path):
    hole = shape("rectangle", (12, 7), (18, 13), label="_background_")
    island = shape("rectangle", (14, 9), (16, 11))
    masks = drawn(
        tmp_path, SQUARE, hole, island, shape("rectangle", (0, 0), (2, 2), label="__ignore__")
    )
    assert {name: mask.sum() for name, mask in masks.by_class.items()} == {"cat": 100 - 36 + 4}
    assert np.array_equal(masks.void, box(0, 0, 2, 2))


@pytest.mark.parametrize("path", ["..\\photos\\a.jpg", "C:\\Users\\me\\a.jpg", "/gone/A.PNG"])
def test_image_paths_of_other_machines(tmp_path, path):
    files = {
        "photos/a.jpg": PHOTO,
        "photos/b.jpg": PHOTO,
        "json/x.json": document(SQUARE, path=path),
    }
    dataset = load(tmp_path, files, confined=True)
    assert [sample.image for sample in dataset.samples] == [tmp_path / "photos/a.jpg"]
    assert warned(dataset, "no JSON file", "b.jpg")


def test_an_embedded_image_stands_in(tmp_path):
    write(tmp_path, {"a.json": document(SQUARE, imageData=base64.b64encode(PHOTO).decode())})
    with open_dataset(tmp_path) as dataset:
        assert dataset.samples[0].image.read_bytes() == PHOTO


def test_an_unknown_shape_is_named(tmp_path):
    with pytest.raises(Error, match=r"a\.json: 'cat': cannot draw a cuboid"):
        drawn(tmp_path, shape("cuboid", (1, 1), (2, 2)))
