"""The one rule for shapes holds in every format that has them."""

import numpy as np
import pytest

from everseg_core.errors import Error
from everseg_datasets import Box
from tests.datasets.building import PHOTO, box, load, warned
from tests.datasets.formats import test_labelme as labelme
from tests.datasets.formats.test_coco import SQUARE, document, runs
from tests.datasets.test_round_trip import (
    Thing,
    as_coco,
    as_cvat,
    as_label_studio,
    as_labelme,
    as_voc_xml,
    as_yolo,
)


@pytest.mark.parametrize(
    "form", [as_coco, as_cvat, as_label_studio, as_labelme, as_voc_xml, as_yolo]
)
def test_background_cuts_holes_and_ignore_makes_void_in_the_order_drawn(tmp_path, form):
    things = [
        Thing("cat", (5, 5, 25, 25)),
        Thing("background", (7, 7, 12, 12)),
        Thing("ignore", (20, 20, 30, 30)),
        Thing("dog", (9, 9, 22, 22)),
    ]
    cat, hole, ignored, dog = (thing.mask for thing in things)
    dataset = load(tmp_path, form(tmp_path, {"a": things}, [thing.label for thing in things]))
    masks = dataset.samples[0].read_masks()
    assert dataset.classes == ("cat", "dog")
    assert np.array_equal(masks.by_class["cat"], cat & ~hole & ~ignored)
    assert np.array_equal(masks.by_class["dog"], dog)
    assert np.array_equal(masks.void, ignored & ~dog)
    for instance in dataset.samples[0].read_instances():
        assert np.array_equal(instance.mask.decode(), masks.by_class[instance.label])


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        ({"segmentation": [[0.1, 0.1, 0.9, 0.1, 0.9, 0.9, 0.1, 0.9]]}, "fractions"),
        ({"segmentation": [[50, 50, 60, 50, 60, 60]]}, "covers no pixel"),
        ({"segmentation": [[1, 1, 5, 1, 9, 1]]}, "covers no pixel"),
        (runs([1200]), "covers no pixel"),
    ],
)
def test_a_shape_that_draws_nothing_is_a_fault(tmp_path, annotation, cause):
    with pytest.raises(Error, match=f"annotation 11 of a.jpg: .*{cause}"):
        load(tmp_path, {"a.jpg": PHOTO, "l.json": document(annotation)})


def test_a_speck_or_a_hidden_shape_makes_no_negative(tmp_path):
    categories = [{"id": i, "name": name} for i, name in [(7, "cat"), (8, "dog"), (9, "bg")]]
    labels = document(
        {"segmentation": [SQUARE]},
        {"segmentation": [SQUARE], "category_id": 9},
        {"segmentation": [[3.0, 3.0, 3.3, 3.0, 3.3, 3.3]], "category_id": 8},
        categories=categories,
    )
    dataset = load(tmp_path, {"a.jpg": PHOTO, "l.json": labels})
    assert dataset.samples[0].unknown == {"cat", "dog"}
    assert warned(dataset, "hidden", "annotation 11") and warned(
        dataset, "no pixel", "annotation 13"
    )


def test_a_group_is_one_instance(tmp_path):
    corners = [(0, 0), (4, 0), (4, 4), (0, 4)]
    shapes = [
        labelme.shape("quadrilateral", *((x + left, y) for x, y in corners), group_id=group)
        for left, group in [(0, 0), (10, None), (20, 0), (30, None)]
    ]
    [sample] = load(tmp_path, {"a.jpg": PHOTO, "a.json": labelme.document(*shapes)}).samples
    assert [instance.mask.area() for instance in sample.read_instances()] == [32, 16, 16]


def test_cvat_shapes(tmp_path):
    shapes = (
        '<polygon label="background" points="0,0;40,0;40,15;0,15" z_order="1"/>'
        '<ellipse label="egg" cx="20" cy="15" rx="4" ry="10" rotation="90"/>'
        '<mask label="dot" rle="1, 2, 3" left="1" top="2" width="3" height="2" z_order="2"/>'
        '<box label="car" xtl="30" ytl="20" xbr="50" ybr="25"/><tag label="night"/>'
    )
    text = f'<annotations><image name="a.jpg" width="40" height="30">{shapes}</image></annotations>'
    dataset = load(tmp_path, {"images/a.jpg": PHOTO, "annotations.xml": text})
    masks = dataset.samples[0].read_masks().by_class
    assert (masks["egg"].any(1).sum(), masks["egg"].any(0).sum()) == (4, 20)
    assert np.array_equal(masks["dot"], box(2, 2, 4, 3))
    assert dataset.tag_only == {"car", "night"}
    assert dataset.samples[0].boxes == (Box("car", 30, 20, 10, 5),)
