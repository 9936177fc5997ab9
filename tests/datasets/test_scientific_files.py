"""Masks, layouts and tables as microscopes' and maps' programs save them."""

import io
import os
import subprocess
import zipfile

import numpy as np
import pytest

from everseg_core.errors import Error
from everseg_core.media.photo import Photo
from everseg_core.options import Reading
from everseg_datasets import open_dataset
from tests.core.media.test_tiff import tiff
from tests.datasets.building import HEIGHT, PHOTO, WIDTH, box, load, photo, stripes, warned, write
from tests.support.processes import EVERSEG

CELL = box(4, 4, 14, 14)


def cells(root, mask, **files):
    return load(root, {"images/a.jpg": PHOTO, "masks/a.tif": mask} | files, names=["cell"])


def areas(dataset):
    return [one.mask.area() for one in dataset.samples[0].read_instances()]


@pytest.mark.parametrize("dtype", [np.uint16, np.int32, np.float32])
def test_255_is_an_object_of_a_deep_label_image(tmp_path, dtype):
    assert areas(cells(tmp_path, tiff(stripes(7, 255, dtype=dtype)))) == [120, 120]


def test_255_stays_void_in_a_deep_mask_of_classes(tmp_path):
    dataset = cells(tmp_path, tiff(stripes(1, 255, dtype=np.int32)))
    assert dataset.pixels == {"cell": 120} and warned(dataset, "255 is taken as void")


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("width", [1, 2])
def test_every_number_of_thin_objects_is_one(tmp_path, dtype, width):
    numbers = np.zeros((HEIGHT, WIDTH), dtype)
    for n in range(width):
        numbers[::2, n:39:3] = np.arange(1, 196).reshape(15, 13)
    assert areas(cells(tmp_path, tiff(numbers))) == [width] * 195


@pytest.mark.parametrize(
    ("dtype", "gap"), [("u1", 255), ("u1", 9), ("u2", 65535), ("i2", -9999), ("f4", np.nan)]
)
@pytest.mark.parametrize("files", [{}, {"classes.txt": "background\ncell"}])
def test_no_data_in_a_mask_is_void(tmp_path, dtype, gap, files):
    margin = box(30, 0, 40, 30)
    mask = tiff(np.where(margin, gap, CELL).astype(dtype), extratags=[(42113, "s", 0, str(gap))])
    masks = cells(tmp_path, mask, **files).samples[0].read_masks()
    assert np.array_equal(masks.by_class["cell"], CELL) and np.array_equal(masks.void, margin)


def test_a_no_data_of_0_is_the_background(tmp_path):
    mask = tiff(CELL.astype(np.uint8), extratags=[(42113, "s", 0, "0")])
    assert cells(tmp_path, mask).samples[0].read_masks().void is None


@pytest.mark.parametrize(
    ("mask", "is_said"),
    [
        (tiff(CELL), False),
        (tiff(CELL, metadata=None), False),
        (tiff(CELL.astype("u1"), photometric="miniswhite"), False),
        (tiff(CELL * np.uint8(255), photometric="miniswhite", description="ImageJ=1.54f\n"), False),
        (tiff(~CELL, software="scanner", metadata=None), True),
        (tiff(~CELL * np.uint8(255), photometric="miniswhite"), True),
    ],
    ids=["booleans", "bare booleans", "labels", "ImageJ's", "a scanner's", "8 bits"],
)
def test_the_objects_of_a_min_is_white_mask(tmp_path, mask, is_said):
    dataset = cells(tmp_path, mask)
    assert dataset.pixels == {"cell": 100} and warned(dataset, "min-is-white", "a.tif") == is_said


def test_booleans_that_are_mostly_true_are_doubted(tmp_path):
    assert warned(cells(tmp_path, tiff(~CELL)), "min-is-white", "a.tif")


def test_good_parts_are_negatives_and_other_photos_are_named(tmp_path):
    files = {"crack/a.jpg": PHOTO, "mask/crack/a.png": CELL, "OK/b.jpg": photo(size=(9, 9))}
    dataset = load(tmp_path, files | {"later/c.jpg": PHOTO}, names=["crack"])
    read = {one.image.name: list(one.read_masks().by_class) for one in dataset.samples}
    assert read == {"a.jpg": ["crack"], "b.jpg": []} and warned(dataset, "left out", "later/c.jpg")


@pytest.mark.parametrize(
    "files",
    [
        {"images/a.ome.tif": tiff(stripes(9)), "masks/a.png": CELL},
        {"images/a.jpg": PHOTO, "masks/a.OME.tiff": tiff(CELL)},
        {"a.ome.tif": tiff(stripes(9)), "a_mask.ome.tif": tiff(CELL)},
        {"images/a.ome.tif": tiff(stripes(9)), "classes.txt": "cell"}
        | {"labels/a.txt": "0 0 0 0.25 0 0.25 0.3333 0 0.3333"},
    ],
)
def test_ome_is_part_of_the_suffix(tmp_path, files):
    assert load(tmp_path, files, names=["cell"]).pixels == {"cell": 100}


@pytest.mark.parametrize("titles", ["x,y", "XM,YM", "Centroid X µm,Centroid Y µm", "axis-0,axis-1"])
def test_points_never_become_tags_unasked(tmp_path, titles):
    files = {"a.jpg": PHOTO, "points.csv": f"image,{titles},label\na.jpg,12,22.5,cell"}
    with pytest.raises(Error, match=r"points\.csv: the columns .* hold points"):
        load(tmp_path, files)
    assert warned(load(tmp_path, format="csv"), "points, which are ignored")


@pytest.mark.parametrize(
    ("name", "inside", "cause"),
    [("RoiSet.zip", "1.roi", "ImageJ ROIs"), ("a_shapes.zip", "a.shp", "not labels")],
)
def test_an_archive_of_labels_is_refused_by_name(tmp_path, name, inside, cause):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr(inside, b"Iout")
    with pytest.raises(Error, match=f"{name}.*{cause}"):
        load(tmp_path, {"a.jpg": PHOTO, name: packed.getvalue()}, names=["cell"])


@pytest.mark.parametrize("shift", [0, 5])
def test_one_photo_with_two_labels_is_named(tmp_path, shift):
    again = {"images/b.jpg": PHOTO, "masks/b.png": np.roll(CELL, shift, 0)}
    dataset = cells(tmp_path, tiff(CELL), **again)
    assert warned(dataset, "different labels", "images/a.jpg and images/b.jpg") == bool(shift)


def test_a_dataset_is_read_in_the_chosen_channels(tmp_path):
    image = tiff(np.stack([stripes(n) for n in range(1, 6)]), imagej=True, metadata={"axes": "CYX"})
    write(tmp_path, {"images/a.tif": image, "masks/a.png": CELL})
    with pytest.raises(Error, match=r"images/a\.tif: the image has 5 channels"):
        load(tmp_path, names=["cell"])
    with open_dataset(tmp_path, names=["cell"], reading=Reading.checked(channels=4)) as dataset:
        assert np.max(Photo.from_path(dataset.samples[0].image).decode()) == 4
    assert (tmp_path / "images/a.tif").read_bytes() == image


def test_a_name_that_the_terminal_cannot_encode_is_escaped(tmp_path):
    write(
        tmp_path, {"images/a.jpg": PHOTO, "masks/a.png": CELL, "classes.txt": "background\nKern-ü"}
    )
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    printed = subprocess.check_output([*EVERSEG, "inspect", tmp_path], env=environment)
    assert rb"Kern-\xfc" in printed
