import numpy as np
import pytest

from everseg_core.errors import Error
from tests.datasets.building import PHOTO, box, load, tags, warned

POLYGON = "0 0.25 0.2 0.5 0.2 0.5 0.5 0.25 0.5\n"
BOX = "0 0.75 0.8 0.1 0.2\n"


def layout(config="names: [cat, dog]", **labels):
    files = {f"images/{stem}.jpg": PHOTO for stem in labels}
    files |= {f"labels/{stem}.txt": text for stem, text in labels.items() if text is not None}
    return files | {"data.yaml": config}


def test_polygons_boxes_and_negatives(tmp_path):
    files = layout(mixed=POLYGON + BOX, boxed=BOX, empty="", bare=None, dog="1 .5 .5 .2 .2")
    dataset = load(tmp_path, files)
    samples = {sample.image.stem: sample for sample in dataset.samples}
    assert tags(dataset) == {"mixed": {"cat"}, "dog": {"dog"}} | dict.fromkeys(
        ["boxed", "empty", "bare"], frozenset()
    )
    assert [stem for stem, sample in samples.items() if sample.unknown] == ["boxed"]
    masks = samples["mixed"].read_masks()
    assert np.array_equal(masks.by_class["cat"], box(10, 6, 20, 15))
    assert np.array_equal(masks.void, box(28, 21, 32, 27))
    assert dataset.tag_only == {"dog"}
    assert warned(dataset, "boxes among polygons", "labels/mixed.txt")
    assert warned(dataset, "no label file", "bare.jpg")


@pytest.mark.parametrize(
    ("config", "name"),
    [("names: {0: no}", "no"), ("\ufeffnames:\r\n  - 007\r\n", "007"), ("names: ['a: b']", "a: b")],
)
def test_names_stay_text(tmp_path, config, name):
    assert load(tmp_path, layout(config, a=POLYGON)).pixels == {name: 90}


@pytest.mark.parametrize(
    ("folder", "config"),
    [
        ("{split}/{kind}", "train: ../train/images\nval: ../valid/images\ntest: ../test/images"),
        ("{kind}/{split}", "path: /gone\ntrain: images/train\nval: images/valid"),
        ("{kind}/{split}", "train: C:\\data\\images\\train\nval: [/gone/images/valid]"),
        ("{kind}/{split}", "train: train.txt\nval: renamed"),
        ("{kind}/{split}", ""),
    ],
)
def test_splits(tmp_path, folder, config):
    files = {"data.yaml": f"{config}\nnames: [cat]", "train.txt": "data/images/train/train.jpg"}
    for split in ("train", "valid"):
        files[f"{folder.format(split=split, kind='images')}/{split}.jpg"] = PHOTO
        files[f"{folder.format(split=split, kind='labels')}/{split}.txt"] = POLYGON
    assert list(tags(load(tmp_path, files))) == ["train"]
    assert list(tags(load(tmp_path / "data.yaml", purpose="evaluate"))) == ["valid"]
    assert list(tags(load(tmp_path, purpose="inspect"))) == ["train", "valid"]


def test_labels_beside_their_images(tmp_path):
    files = {"a.jpg": PHOTO, "a.txt": POLYGON, "classes.txt": "traffic light\n"}
    assert load(tmp_path, files).pixels == {"traffic light": 90}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2 .1 .1 .2 .2", "line 2: the class index 2 has no name"),
        ("0 0,1 0,1 0,2 0,2", "line 2 is not a class index and coordinates"),
        ("0 10 5 20 5 20 15", "line 2: coordinates must be fractions"),
        ("0 nan .1 .2 .2", "line 2: coordinates must be fractions"),
        ("0 .1 .1 .2 .2 .9", "line 2 has an odd number"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    with pytest.raises(Error, match=f"labels/a.txt: {message}"):
        load(tmp_path, layout(a=POLYGON + line))
