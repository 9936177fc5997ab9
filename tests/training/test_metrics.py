"""Our metrics against scikit-learn's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from everseg_datasets import Masks
from everseg_training.evaluation.metrics import PixelCounts, average_precision, best_cut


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
    assert best_cut([1, 1, 1, 0, 0], [0.9, 0.4, 0.3, 0.1, 0]) == 0.2
    assert best_cut([1, 1], [0.9, 0.4]) is best_cut([1, 0], [0, 0]) is None
