"""Mask AP against pycocotools where objects are many, and the error of a count."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import everseg
from everseg_core.masks.crops import Crop
from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Size
from everseg_datasets import Box, Instance, open_dataset
from everseg_datasets.formats.coco import Category, writer
from everseg_datasets.model import Record
from everseg_training.evaluation.counting import Counts
from everseg_training.evaluation.mask_ap import MaskAp
from tests.support import CAT
from tests.support.processes import run, run_json

SIZE = Size(200, 150)


def box(x, y, width=8, height=8):
    return Rle.from_crop(Crop(np.ones((height, width), bool), x, y), SIZE)


def found(mask, confidence=1.0):
    return "a", SimpleNamespace(rle=mask, confidence=confidence)


def indexed(annotations):
    index = COCO()
    index.dataset = {
        "images": [{"id": n, "height": SIZE.height, "width": SIZE.width} for n in range(2)],
        "categories": [{"id": 1}],
        "annotations": [{"id": n, "category_id": 1, **one} for n, one in enumerate(annotations, 1)],
    }
    index.createIndex()
    return index


@pytest.mark.parametrize("seed", range(3))
def test_mask_ap_is_that_of_pycocotools_with_no_cap_on_overlapping_and_tied_objects(seed):
    rng, ours, sides = np.random.default_rng(seed), MaskAp(["a"]), ([], [])
    for image in range(2):
        boxes = rng.integers((2, 2, 4, 4), (170, 120, 25, 25), (150, 4))
        true = [Instance("a", box(*one), crowd=rng.random() < 0.1) for one in boxes.tolist()]
        guesses = (boxes[rng.integers(0, 150, 200)] + rng.integers(-2, 3, (200, 4))).tolist()
        answer = [found(box(*one), round(rng.random(), 1)) for one in guesses]
        ours.add(true, answer, None)
        rows = [(0, one.mask, {"iscrowd": int(one.crowd)}) for one in true]
        rows += [(1, one.rle, {"score": one.confidence}) for _, one in answer]
        for side, mask, more in rows:
            fields = {"image_id": image, "segmentation": mask.model_dump(), "area": mask.area()}
            sides[side].append(fields | more)
    theirs = COCOeval(*map(indexed, sides), "segm")
    theirs.params.maxDets, theirs.params.areaRng = [1000], [[0, 1e9]]
    theirs.evaluate()
    theirs.accumulate()
    precision = theirs.eval["precision"]
    assert ours.by_class()["a"] == pytest.approx((precision.mean(), precision[0].mean()))


def test_void_counts_for_neither_side_and_an_unfound_class_scores_nothing():
    void = np.zeros(SIZE[::-1], bool)
    void[:, 100:] = True
    true = [Instance("a", box(96, 0, 4)), Instance("b", box(0, 0))]
    answer = [found(box(150, 0)), found(box(96, 0, 6), 0.5)]
    scores, counts = MaskAp(["a", "b", "c"]), Counts(["a"])
    scores.add(true, answer, void)
    counts.add("corner.png", true, answer, void)
    assert scores.by_class() == {"a": (1, 1), "b": (0, 0)}
    assert counts.by_class == {"a": [("corner.png", 1, 1)]}


def test_the_count_error_leaves_out_crowds_and_photos_with_nothing_to_count():
    counts, one = Counts(["a"]), Instance("a", box(0, 0))
    for true, counted in ([[one] * 20, 15], [[], 1], [[], 0], [[Instance("a", one.mask, True)], 9]):
        counts.add("", true, [found(one.mask)] * counted, None)
    assert counts.error("a") == pytest.approx((5 / 20 + 1 / 5) / 2)
    assert counts.error("b") is None


def test_precision_and_recall_show_the_misses_that_a_count_hides():
    scores, crowd = MaskAp(["a", "b"]), Instance("a", box(100, 100, 40, 40), True)
    true = [Instance("a", box(20 * n, 0)) for n in range(4)]
    answer = [found(box(0, 0)), found(box(20, 1)), found(box(0, 50)), found(box(110, 110))]
    scores.add([*true, crowd], answer, None)
    assert scores.precision_recall("a") == pytest.approx((2 / 3, 2 / 4))
    assert scores.precision_recall("b") == (None, None)


def test_evaluate_gives_the_count_error_and_plots_each_photo(starter_template, tmp_path):
    size, square = Size(451, 300), np.ones((9, 9), bool)
    true = [Instance("cat", Rle.from_crop(Crop(square, 20 * n, 0), size)) for n in range(10)]
    shutil.copy(CAT, tmp_path / "<b>.jpg")
    with writer(tmp_path / "cats.json", [Category(id=1, name="cat")]) as write:
        write(Record("<b>.jpg", size, true))
    asked = ("--instances", "--registry", starter_template, "--report", tmp_path / "report.html")
    scores = run_json("evaluate", tmp_path / "cats.json", *asked)
    assert scores["count_error"] == pytest.approx(90) and scores["mask_ap50"] == 0
    assert scores["object_precision"] == scores["classes"]["cat"]["object_recall"] == 0
    assert scores["miou_without_background"] == scores["classes"]["cat"]["iou"] != scores["miou"]
    page = (tmp_path / "report.html").read_text()
    assert '<circle cx="100.0" cy="90.0"' in page and "1 counted of 10: &lt;b&gt;.jpg" in page
    assert "object precision 0.0, object recall 0.0" in page
    assert "<bdi>cat</bdi>: 1 counted of 10" in page.partition("Worst images")[2]


def test_evaluate_says_why_crowds_give_no_figures_for_objects(starter_template, tmp_path):
    size = Size(451, 300)
    crowd = Instance("cat", Rle.from_crop(Crop(np.ones((9, 9), bool), 0, 0), size), crowd=True)
    shutil.copy(CAT, tmp_path / "cat.jpg")
    with writer(tmp_path / "cats.json", [Category(id=1, name="cat")]) as write:
        write(Record("cat.jpg", size, [crowd]))
    asked = ("--instances", "--registry", starter_template, "--json")
    done = run("evaluate", tmp_path / "cats.json", *asked)
    assert json.loads(done.stdout)["classes"]["cat"]["object_precision"] is None
    assert "the labels tell no objects apart" in done.stderr


def test_evaluate_scores_boxes_where_the_labels_are_boxes(starter_template, tmp_path):
    [cat] = everseg.open(starter_template).instances(CAT).instances
    shutil.copy(CAT, tmp_path / "cat.jpg")
    with writer(tmp_path / "cats.json", [Category(id=1, name="cat")]) as write:
        boxes = [Box("cat", *cat.rle.bbox()), Box("cat", 0, 0, 9, 9)]
        write(Record("cat.jpg", Size(451, 300), boxes=boxes))
    asked = ("--instances", "--registry", starter_template)
    scores = run_json("evaluate", tmp_path / "cats.json", *asked)
    assert scores["box_ap50"] == pytest.approx(50, abs=1) and scores["mask_ap50"] is None
    assert (scores["object_precision"], scores["object_recall"]) == (100, 50)
    assert scores["count_error"] == pytest.approx(20)
    with open_dataset(tmp_path / "cats.json", purpose="evaluate") as dataset:
        assert "`--instances` scores their boxes: cat" in " ".join(dataset.warnings)
