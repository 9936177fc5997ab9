import numpy as np
import pytest

from everseg_core.errors import Error
from tests.datasets.building import PHOTO, box, load, tags, warned

POINTS = [[25, 20], [50, 20], [50, 50], [25, 50]]
# label-studio-sdk 2.1.6 encodes box(10, 5, 20, 8) as this.
BRUSH = [0, 0, 18, 192, 57, 27, 255, 3, 71, 0, 196, 255, 249, 220, 3, 19, 255, 231, 112, 12, 79]
BRUSH += [255, 195, 131, 192, 0]


def result(kind, **value):
    return {"id": "r", "type": kind, "original_width": 40, "original_height": 30, "value": value}


def task(*results, image="/data/upload/3/0a1b2c3d-a%20b.jpg"):
    return {"id": 9, "data": {"image": image}, "annotations": [{"result": results}]}


def export(tmp_path, *tasks):
    return load(
        tmp_path, {"images/a b.jpg": PHOTO, "images/c.jpg": PHOTO, "project.json": list(tasks)}
    )


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ([result("polygonlabels", points=POINTS, polygonlabels=["cat"])], box(10, 6, 20, 15)),
        ([result("polygon", points=POINTS), result("labels", labels=["cat"])], box(10, 6, 20, 15)),
        ([result("brushlabels", rle=BRUSH, brushlabels=["cat"])], box(10, 5, 20, 8)),
    ],
)
def test_regions(tmp_path, results, expected):
    dataset = export(tmp_path, task(*results))
    assert np.array_equal(dataset.samples[0].read_masks().by_class["cat"], expected)


def test_a_turned_ellipse(tmp_path):
    shape = result(
        "ellipselabels", x=50, y=50, radiusX=25, radiusY=10, rotation=90, ellipselabels=["cat"]
    )
    mask = export(tmp_path, task(shape)).samples[0].read_masks().by_class["cat"]
    assert (mask.any(1).sum(), mask.any(0).sum()) == (20, 6)


def test_choices_and_rectangles_are_tags(tmp_path):
    rectangle = result("rectanglelabels", x=1, y=1, width=9, height=9, rectanglelabels=["dog"])
    dataset = export(
        tmp_path,
        task(result("choices", choices=["indoor", "night"])),
        task(rectangle, image="/data/local-files/?d=set/c.jpg"),
    )
    assert tags(dataset) == {"a b": {"indoor", "night"}, "c": {"dog"}}
    assert dataset.tag_only == {"indoor", "night", "dog"}


def test_a_skipped_task_is_no_negative(tmp_path):
    skipped = task(image="s3://bucket/c.jpg") | {
        "annotations": [{"result": [], "was_cancelled": True}]
    }
    dataset = export(tmp_path, task(result("choices", choices=["indoor"])), skipped)
    assert list(tags(dataset)) == ["a b"]
    assert warned(dataset, "no annotation", "c.jpg")


def test_faults(tmp_path):
    cut = task(result("brushlabels", rle=BRUSH[:12], brushlabels=["cat"]))
    with pytest.raises(Error, match=r"(?s)task 9: the image 'd\.jpg' is missing.*ends early"):
        export(tmp_path, cut, task(image="d.jpg"))


def test_a_region_with_no_label_is_no_negative(tmp_path):
    with pytest.raises(Error, match="task 9: a region of type 'polygonlabels' has no label"):
        export(tmp_path, task(result("polygonlabels", points=POINTS, polygonlabels=[])))
