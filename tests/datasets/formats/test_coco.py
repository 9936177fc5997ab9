import json

import numpy as np
import pytest
from pycocotools import mask as reference

from everseg_core.errors import Error
from tests.datasets.building import PHOTO, box, load, photo, tags, warned, write

SQUARE = [10, 5, 20, 5, 20, 15, 10, 15]
MASK = box(10, 5, 20, 15)
TEXT = reference.encode(np.asfortranarray(MASK, np.uint8))["counts"].decode()
RUNS = [305, *[10, 20] * 9, 10, 615]


def document(*annotations, file_name="a.jpg", categories=({"id": 7, "name": "cat"},)):
    return {
        "images": [{"id": 1, "file_name": file_name, "width": 40, "height": 30}],
        "categories": list(categories),
        "annotations": [
            {"id": number, "image_id": 1, "category_id": 7} | annotation
            for number, annotation in enumerate(annotations or [{"segmentation": [SQUARE]}], 11)
        ],
    }


def runs(counts, size=(30, 40)):
    return {"segmentation": {"size": size, "counts": counts}, "iscrowd": 1}


@pytest.mark.parametrize(
    "annotations",
    [
        [{"segmentation": [SQUARE]}],
        [{"segmentation": SQUARE, "image_id": "1", "category_id": 7.0}],
        [{"segmentation": [[10, 5, 17, 5, 17, 15, 10, 15], [13, 5, 20, 5, 20, 15, 13, 15]]}],
        [runs(RUNS)],
        [runs(TEXT)],
        [runs([300, 0, 5, *RUNS[1:], 0]), runs([1200])],
    ],
    ids=["polygon", "loose types", "union", "list", "string", "empty runs"],
)
def test_every_encoding_gives_the_same_mask(tmp_path, annotations):
    dataset = load(tmp_path, {"a.jpg": PHOTO, "labels.json": document(*annotations)})
    assert (dataset.format, dataset.pixels) == ("coco", {"cat": 100})
    assert len(dataset.warnings) == annotations.count(runs([1200]))
    assert np.array_equal(dataset.samples[0].read_masks().by_class["cat"], MASK)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_windows_saves_it(tmp_path, encoding):
    text = json.dumps(document(categories=[{"id": 7, "name": "猫"}]), ensure_ascii=False)
    assert load(tmp_path, {"a.jpg": PHOTO, "l.json": text.encode(encoding)}).pixels == {"猫": 100}


def test_an_empty_parent_is_dropped_and_an_empty_class_is_named(tmp_path):
    categories = [
        {"id": 0, "name": "pets", "supercategory": "none"},
        {"id": 7, "name": "cat", "supercategory": "pets"},
        {"id": 90, "name": "dog", "supercategory": "pets"},
    ]
    dataset = load(tmp_path, {"a.jpg": PHOTO, "l.json": document(categories=categories)})
    assert dataset.classes == ("cat", "dog")
    assert dataset.select() == dataset.select(["CAT", "cat"]) == ("cat",)
    with pytest.raises(Error, match="'dog' has no pixels"):
        dataset.select(["dog"])
    with pytest.raises(Error, match="no class 'pets'; it has cat, dog"):
        dataset.select(["pets"])


def test_a_polygon_of_two_points_is_skipped(tmp_path):
    labels = document({"segmentation": [[1, 1, 9, 9], SQUARE]})
    dataset = load(tmp_path, {"a.jpg": PHOTO, "l.json": labels})
    assert dataset.pixels == {"cat": 100}
    assert warned(dataset, "three points", "a.jpg")


def test_boxes_alone_teach_tags(tmp_path):
    labels = document({"segmentation": [], "bbox": [1, 2, 3, 4]})
    dataset = load(tmp_path, {"a.jpg": PHOTO, "l.json": labels})
    assert (dataset.tag_only, tags(dataset)) == ({"cat"}, {"a": {"cat"}})
    assert dataset.samples[0].read_masks is None
    assert warned(dataset, "boxes alone", "cat")


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        (runs(RUNS[:-1]), "annotation 11 of a.jpg: its RLE covers 585 pixels"),
        (runs([*RUNS, 5]), "annotation 11 of a.jpg: its RLE covers 1,205 pixels"),
        (runs(TEXT[:-3]), "annotation 11 of a.jpg: its RLE"),
        (runs("é"), "annotation 11 of a.jpg: its RLE is malformed"),
        (runs([1300, -100]), "annotation 11 of a.jpg: its RLE is malformed"),
        (runs(RUNS, size=(40, 30)), "annotation 11 of a.jpg: its RLE is 30x40"),
        ({"segmentation": [[0, 0, 1e12, 0, 5, 5]]}, "far outside the image"),
        ({"segmentation": [[0, 0, 1, 2, 3]]}, "annotation 11 of a.jpg: the coordinates"),
        ({"segmentation": [SQUARE], "category_id": 8}, "no category has the id 8"),
        ({"segmentation": [SQUARE], "image_id": 2}, "the image id 2"),
    ],
)
def test_a_bad_annotation_is_named(tmp_path, annotation, message):
    with pytest.raises(Error, match=f"l.json: .*{message}"):
        load(tmp_path, {"a.jpg": PHOTO, "l.json": document(annotation)})


@pytest.mark.parametrize(
    ("image", "labels"),
    [
        ("{}2017/a.jpg", "annotations/instances_{}2017.json"),
        ("images/{}/a.jpg", "annotations/instances_{}.json"),
        ("{}/a.jpg", "{}/_annotations.coco.json"),
        ("{}/data/a.JPG", "{}/labels.json"),
    ],
)
@pytest.mark.parametrize(("purpose", "split"), [("train", "train"), ("evaluate", "valid")])
def test_each_split_finds_its_own_images(tmp_path, image, labels, purpose, split):
    for name in ("train", "valid"):
        write(tmp_path, {image.format(name): PHOTO, labels.format(name): document()})
    for dataset in load(tmp_path, purpose=purpose), load(tmp_path / labels.format(split)):
        assert [sample.image for sample in dataset.samples] == [tmp_path / image.format(split)]


def test_a_missing_image_is_not_replaced_by_its_namesake_in_another_split(tmp_path):
    files = {"train/b.jpg": PHOTO, "train/l.json": document()}
    with pytest.raises(Error, match=r"'a\.jpg' is missing"):
        load(tmp_path, files | {"val/a.jpg": PHOTO, "val/l.json": document()})


def test_a_broken_training_file_does_not_leave_validation_as_the_only_split(tmp_path):
    files = {"train/a.jpg": PHOTO, "train/l.json": json.dumps(document())[:50]}
    with pytest.raises(Error, match=r"train/l\.json: the file is not valid JSON"):
        load(tmp_path, files | {"val/a.jpg": PHOTO, "val/l.json": document()}, skip_bad=True)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [((30, 40), MASK), ((40, 30), np.rot90(MASK, -1))],
    ids=["upright", "stored"],
)
def test_the_declared_size_decides_which_way_up_labels_are(tmp_path, stored, expected):
    dataset = load(tmp_path, {"a.jpg": photo(6, stored), "l.json": document()})
    assert np.array_equal(dataset.samples[0].read_masks().by_class["cat"], expected)
