import pytest

from everseg_core.errors import Error
from everseg_datasets import Box
from tests.datasets.building import PHOTO, load, paletted, stripes, tags, warned

RED, GREEN, BLACK = (200, 0, 0), (0, 200, 0), (0, 0, 0)
LABEL_MAP = "# label:color_rgb:parts:actions\nbackground:0,0,0::\nsaw:200,0,0::\nfile:0,200,0::\n"


def layout(masks):
    files = {f"JPEGImages/{stem}.jpg": PHOTO for stem in masks}
    return files | {f"SegmentationClass/{stem}.png": mask for stem, mask in masks.items()}


@pytest.mark.parametrize(
    ("stem", "values", "names", "classes"),
    [
        ("2011_000123", (1, 2), [], ("aeroplane", "bicycle")),
        ("renamed", (8, 12, 255), [], ("cat", "dog")),
        ("renamed", (8, 12), ["dog"], ("cat", "dog")),
        ("own", (1, 2, 3, 255), [], ("1", "2", "3")),
        ("own", (1, 2), ["saw"], ("1", "2")),
        ("own", (1, 255), ["person"], ("person",)),
        ("2011_000123", (8, 21), [], ("8", "21")),
    ],
)
def test_pascal_names_need_evidence(tmp_path, stem, values, names, classes):
    dataset = load(tmp_path, layout({stem: paletted(stripes(*values), [RED])}), names=names)
    assert dataset.pixels == dict.fromkeys(classes, 120)
    void = dataset.samples[0].read_masks().void
    assert (0 if void is None else void.sum()) == 120 * values.count(255)


@pytest.mark.parametrize(
    "mask",
    [
        stripes(RED, GREEN, GREEN),
        stripes(1, 2, 2),
        paletted(stripes(2, 1, 1), [BLACK, GREEN, RED]),
        paletted(stripes(1, 2, 2), [BLACK, (5, 6, 7), RED]),
    ],
    ids=["colours", "indices", "palette of the map's colours", "palette of other colours"],
)
def test_cvat_label_map(tmp_path, mask):
    dataset = load(tmp_path, layout({"a b.c": mask}) | {"labelmap.txt": LABEL_MAP})
    assert dataset.pixels == {"saw": 120, "file": 240}


def test_splits_come_from_lists(tmp_path):
    files = layout(dict.fromkeys("abc", stripes(RED))) | {"labelmap.txt": LABEL_MAP}
    for split, ids in {"train": "a\r\n\r\n", "val": "b.jpg", "trainval": "a\nb"}.items():
        files[f"ImageSets/Segmentation/{split}.txt"] = ids
    assert list(tags(load(tmp_path, files))) == ["a"]
    assert list(tags(load(tmp_path, split="valid"))) == ["b"]
    assert list(tags(load(tmp_path, purpose="inspect"))) == ["a", "b"]
    assert load(tmp_path / "ImageSets/Segmentation/trainval.txt").pixels == {"saw": 240}
    (tmp_path / "ImageSets/Segmentation/train.txt").unlink()
    assert warned(load(tmp_path), "includes the validation images")


def test_a_mask_never_stands_in_for_its_image(tmp_path):
    files = layout({"a": stripes(1)}) | {"SegmentationClass/b.png": stripes(1)}
    with pytest.raises(Error, match="'JPEGImages/b' is missing"):
        load(tmp_path, files, names=["cat"])


def test_tag_lists(tmp_path):
    files = {f"JPEGImages/{stem}.jpg": PHOTO for stem in "abcd"}
    lists = {"train": "a\nb\nc", "train_train": "a  1\nb  0\nc -1", "hot_dog_train": "a -1\nb 1"}
    lists |= {"val": "d", "train_val": "d 1"}
    dataset = load(tmp_path, files | {f"ImageSets/Main/{k}.txt": v for k, v in lists.items()})
    assert tags(dataset) == {"a": {"train"}, "b": {"hot_dog"}, "c": set()}
    assert [sample.unknown for sample in dataset.samples] == [set(), set(), {"hot_dog"}]
    assert dataset.tag_only == {"train", "hot_dog"}


def test_boxes_teach_tags(tmp_path):
    corners = "<xmin>1</xmin><ymin>2</ymin><xmax>4</xmax><ymax>8</ymax>"
    objects = f"<object><name>person</name><bndbox>{corners}</bndbox>"
    objects += "<part><name>hand</name></part></object>"
    objects += "<object><name>cat</name><difficult>1</difficult></object>"
    files = {"JPEGImages/a.jpg": PHOTO, "Annotations/a.xml": f"<annotation>{objects}</annotation>"}
    dataset = load(tmp_path, files)
    assert (tags(dataset), dataset.tag_only) == ({"a": {"person"}}, {"person"})
    assert warned(dataset, "boxes alone", "person")
    assert dataset.samples[0].boxes == (Box("person", 1, 2, 3, 6),)
