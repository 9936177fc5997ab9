"""Our metrics against scikit-learn's."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn import metrics

from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Size
from everseg_datasets import Instance, Masks
from everseg_datasets.formats.coco import Category, writer
from everseg_datasets.model import Record
from everseg_training.evaluation.mask_ap import MaskAp
from everseg_training.evaluation.metrics import PixelCounts, average_precision, best_threshold
from everseg_training.feedback.min_confidence import min_confidence_for


@given(st.lists(st.tuples(st.booleans(), st.sampled_from([0, 0.1, 0.5, 1]) | st.floats(0, 1))))
def test_average_precision_with_ties(pairs):
    truth, scores = [t for t, _ in pairs], [s for _, s in pairs]
    expected = pytest.approx(metrics.average_precision_score(truth, scores)) if any(truth) else None
    assert average_precision(truth, scores) == expected


@given(st.integers(0, 2**32))
def test_iou_and_confusion_over_several_images(seed):
    rng, names = np.random.default_rng(seed), {"a": 1, "b": 2, "c": 3, "not shared": 4}
    truths, answers = rng.choice([0, 1, 2, 3, 4, 255], (3, 9, 7)), rng.integers(0, 5, (3, 9, 7))
    counts = PixelCounts(["a", "b", "c"])
    for truth, answer in zip(truths, answers, strict=True):
        true, predicted = ({n: m == value for n, value in names.items()} for m in (truth, answer))
        counts.add(Masks(true, void=truth == 255), predicted, truth.shape)
    true, predicted = truths[truths != 255] % 4, answers[truths != 255] % 4
    assert np.array_equal(counts.confusion, metrics.confusion_matrix(true, predicted))
    assert counts.ious() == pytest.approx(metrics.jaccard_score(true, predicted, average=None))


def test_overlapping_labels_are_each_scored_on_their_own():
    facade, window = np.array([[1, 1, 1, 0]], bool), np.array([[0, 1, 0, 0]], bool)
    counts = PixelCounts(["facade", "window", "door"])
    truth = Masks({"facade": facade, "window": window})
    assert counts.add(truth, {"facade": facade, "window": facade}, (1, 4)) == pytest.approx(2 / 3)
    assert counts.ious() == [1, 1, pytest.approx(1 / 3), None]


def test_the_suggested_cut_lies_in_the_middle_of_the_best_gap():
    assert best_threshold([1, 1, 1, 0, 0], [0.9, 0.4, 0.3, 0.1, 0]) == 0.2
    assert best_threshold([1, 1], [0.9, 0.4]) is best_threshold([1, 0], [0, 0]) is None


def test_mask_ap_is_what_pycocotools_gives_from_files(tmp_path):
    rng, scores, results = np.random.default_rng(0), MaskAp(["a", "b"]), []

    def square(x, y):
        mask = np.zeros((40, 60), bool)
        mask[y : y + 12, x : x + 12] = True
        return Rle.encode(mask)

    with writer(
        tmp_path / "true.json", [Category(id=1, name="a"), Category(id=2, name="b")]
    ) as write:
        for image in range(1, 9):
            places = [(int(rng.integers(2)), *rng.integers(3, 25, 2).tolist()) for _ in range(3)]
            true = [Instance("ab"[kind], square(x, y), crowd=x < 5) for kind, x, y in places]
            write(Record(f"{image}.jpg", Size(60, 40), true))
            found = [
                (kind, square(x + int(rng.integers(-3, 4)), y), rng.random())
                for kind, x, y in places
            ]
            scores.add(
                true, [("ab"[k], SimpleNamespace(rle=m, confidence=c)) for k, m, c in found], None
            )
            results += [
                {
                    "image_id": image,
                    "category_id": k + 1,
                    "segmentation": m.model_dump(),
                    "score": c,
                }
                for k, m, c in found
            ]
    index = COCO(tmp_path / "true.json")
    theirs = COCOeval(index, index.loadRes(results), "segm")
    for step in (theirs.evaluate, theirs.accumulate, theirs.summarize):
        step()
    assert np.mean(list(scores.by_class().values()), 0) == pytest.approx(theirs.stats[:2])


def test_boundary_iou_counts_only_a_band_and_lets_an_edge_lie_in_void():
    true, wider = np.zeros((2, 300, 400), bool)
    true[50:250, 50:250], wider[45:255, 45:255] = True, True
    counts = PixelCounts(["a"])
    counts.add(Masks({"a": true}), {"a": wider}, true.shape)
    assert counts.boundary_ious() == [pytest.approx((200**2 - 190**2) / (210**2 - 180**2))]
    counts = PixelCounts(["a"])
    counts.add(Masks({"a": true}, wider & ~true), {"a": wider}, true.shape)
    assert counts.boundary_ious() == [1]


def test_boundary_iou_counts_a_missed_photo_and_a_false_alarm():
    square, counts = np.pad(np.ones((50, 50), bool), 25), PixelCounts(["a"])
    for truth, answer in [({"a": square}, {"a": square}), ({"a": square}, {}), ({}, {"a": square})]:
        counts.add(Masks(truth), answer, square.shape)
    assert counts.boundary_ious() == [pytest.approx(1 / 3)]


def test_answers_move_a_cut_their_way_and_few_move_it_little():
    doubtful = [0.3, 0.35, 0.4, 0.45] * 5
    assert (
        min_confidence_for(doubtful, [True] * 20)
        < min_confidence_for(doubtful[:4], [True] * 4)
        < 0.5
    )
    assert min_confidence_for([0.6] * 20, [False] * 20) > 0.6
