"""Layouts of published sets, as they come."""

import shutil

import cv2
import numpy as np
import pytest

from everseg_core.errors import Error
from tests.datasets.building import HEIGHT, PHOTO, WIDTH, box, load, stripes, tags, warned, write

SQUARES = [box(10 * n, 0, 10 * n + 5, 4) * np.uint8(255) for n in range(3)]


def objects(dataset):
    return [sorted((o.label, o.mask.area()) for o in s.read_instances()) for s in dataset.samples]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{id}/images/{id}.jpg", "{id}/masks/{hash}.png"),
        ("train/{id}/image.jpg", "train/{id}/masks/{n}.png"),
        ("{number}/images/{number}.jpg", "{number}/masks/{n}.png"),
        ("{id}/images/{id}.jpg", "{id}/masks/cell{n}.png"),
        ("images/{id}.jpg", "masks/{id}/{n}.png"),
        ("images/{id}.jpg", "masks/{id}_{n}.png"),
    ],
)
def test_a_mask_file_an_object(tmp_path, image, mask):
    files, hashes = {}, iter(["9fe1", "a03c", "77db", "e5e5", "0c4d"])
    for number, (name, count) in enumerate({"f00d": 2, "beef": 3}.items()):
        files[image.format(id=name, number=number)] = PHOTO
        for n in range(count):
            files[mask.format(id=name, number=number, n=n, hash=next(hashes))] = SQUARES[n]
    dataset = load(tmp_path, files, names=["cell"])
    assert dataset.pixels == {"cell": 100}
    assert sorted(objects(dataset)) == [[("cell", 20)] * 2, [("cell", 20)] * 3]


def test_objects_in_a_folder_a_class(tmp_path):
    files = {f"{image}/images/{image}.jpg": PHOTO for image in "xy"}
    names = ["x/masks/cat/9f.png", "x/masks/cat/a0.png", "x/masks/dog/7d.png"]
    files |= dict(zip(names, SQUARES, strict=True))
    files |= {"y/masks/dog/e5.png": SQUARES[0], "y/masks/dog/c4.png": SQUARES[1]}
    cat, dog = ("cat", 20), ("dog", 20)
    assert objects(load(tmp_path, files)) == [[cat, cat, dog], [dog, dog]]


def test_two_drawings_of_one_thing_are_not_two_objects(tmp_path):
    files = {"images/a.jpg": PHOTO, "masks/a_1.png": SQUARES[0], "masks/a_2.png": SQUARES[0]}
    with pytest.raises(Error, match="masks that mostly overlap"):
        load(tmp_path, files, names=["cell"])


def soft(edge):
    mask = box(5, 5, 15, 15) * np.uint8(255)
    mask[5:15, 15] = edge
    return mask


def with_masks(*masks):
    files = {f"{number}.jpg": PHOTO + bytes(number) for number in range(len(masks))}
    return files | {f"{number}.png": mask for number, mask in enumerate(masks)}


def test_the_greys_of_soft_edges_are_no_labels(tmp_path):
    blank = np.zeros((HEIGHT, WIDTH), np.uint8)
    disc = cv2.circle(blank.copy(), (20, 15), 8, 255, -1, cv2.LINE_AA)
    hairline = box(3, 3, 4, 13) * np.uint8(90)
    straight = load(tmp_path, with_masks(soft(64), soft(159), blank), names=["pit"])
    assert straight.pixels == {"pit": 210} and not straight.warnings
    mixed = load(tmp_path, with_masks(soft(64), soft(159), blank, disc, hairline), names=["pit"])
    assert mixed.pixels == {"pit": 220 + (disc >= 128).sum()} and tags(mixed)["2"] == set()
    assert all(sample.read_instances is None for sample in mixed.samples)


@pytest.mark.parametrize("other", [stripes(128, 128, 255), box(30, 3, 31, 13) * np.uint8(128)])
def test_a_grey_that_is_a_label_elsewhere_stays_one(tmp_path, other):
    assert set(load(tmp_path, with_masks(soft(128), other)).pixels) == {"128", "255"}


@pytest.mark.parametrize("rivals", [("annotations", "masks"), ("train/gt/all", "train/gt/any")])
def test_of_two_mask_folders_the_user_chooses_by_path(tmp_path, rivals):
    colours, binary = (tmp_path / "set" / name for name in rivals)
    for stem in "12":
        write(tmp_path / "set" / ("train" * ("/" in rivals[0])), {f"images/{stem}.jpg": PHOTO})
        write(colours, {f"{stem}.png": stripes((255, 0, 0), (0, 255, 0))})
        write(binary, {f"{stem}.png": stripes(255, 255)})
    with pytest.raises(Error) as caught:
        load(tmp_path / "set", skip_bad=True)
    assert str(caught.value).endswith(f"as the dataset: {colours} or {binary}")
    assert load(colours).pixels == {"#00ff00": 240, "#ff0000": 240}
    assert load(binary, names=["plant"]).pixels == {"plant": 480}
    with pytest.raises(Error, match="leave only one of them in the zip"):
        load(tmp_path / shutil.make_archive(tmp_path / "upload", "zip", tmp_path / "set"))


@pytest.mark.parametrize(
    "listed",
    [
        lambda name, rgb: {"title": name, "shape": "polygon", "color": "#" + bytes(rgb).hex()},
        lambda name, rgb: {"id": 6510 + rgb[0], "title": name, "shape": "any", "color": rgb},
        lambda name, rgb: {"name": name, "color": rgb, "instances": False},
    ],
)
def test_classes_as_a_list_of_objects(tmp_path, listed):
    water, roof = [32, 96, 192], [192, 64, 48]
    files = {"Tile 1/images/a.jpg": PHOTO, "Tile 1/masks/a.png": stripes(water, roof, roof)}
    files["classes.json"] = {"classes": [listed("Water", water), listed("Roof", roof)], "tags": []}
    assert load(tmp_path, files).pixels == {"Water": 120, "Roof": 240}
    with pytest.raises(Error, match="#2060c0, #c04030; give each class its colour"):
        load(tmp_path, {"classes.json": {"classes": [listed("Water", [1, 2, 3])]}})


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "is empty"), ("\ufeff\r\n,,\r\n", "is empty"), ("file,labels\n", "has only a header")],
)
def test_a_table_without_rows_is_called_that(tmp_path, text, cause):
    write(tmp_path, {"images/a.jpg": PHOTO, "tags.csv": text})
    for path in (tmp_path, tmp_path / "tags.csv"):
        with pytest.raises(Error, match=f"tags.csv: the table {cause}"):
            load(path, names=["cat"])
    assert warned(load(tmp_path, {"more.csv": "file,labels\na.jpg,cat"}), cause, "tags.csv")


def test_an_empty_column_of_labels_gets_a_warning(tmp_path):
    dataset = load(tmp_path, {"a.jpg": PHOTO, "tags.csv": "file,labels\na.jpg,\n"})
    assert warned(dataset, "'labels' is empty in every row")
