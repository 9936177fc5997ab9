"""The default learner's parts. `tests/cli/test_main_job.py` runs it whole."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn.linear_model import Ridge

from everseg_core.media.photo import Size
from everseg_datasets import open_dataset
from everseg_training.evaluation.held_out import score
from everseg_training.feedback.advice import suspects
from everseg_training.folds import content_key
from everseg_training.learners.default import learn
from everseg_training.learners.default.augmentation import Augmenter, empty_box, pixel_box
from everseg_training.learners.default.regression import Moments
from everseg_training.training_set import Positive, Recipe, Target, training_set_for

PATCHES = 192


@pytest.fixture(scope="module")
def training_set(shapes):
    with open_dataset(shapes) as dataset:
        yield training_set_for("ball", dataset, Recipe(patches=PATCHES))


def test_moments_less_a_fold_solve_as_ridge_regression_on_the_rest():
    rng = np.random.default_rng(0)
    inputs, targets, weights = rng.normal(size=(60, 5)), rng.random(60), rng.random(60)
    rest = Moments.of(inputs, targets, weights) - Moments.of(inputs[:9], targets[:9], weights[:9])
    rows = inputs[9:], targets[9:], weights[9:]
    expected = Ridge(alpha=0.1 * weights[9:].sum()).fit(*rows)
    solution = rest.solve(0.1)
    assert solution == approx([*expected.coef_, expected.intercept_], abs=1e-5)
    assert rest.error(solution) == approx(rows[2] @ (expected.predict(rows[0]) - rows[1]) ** 2)


@given(st.integers(0, 2**32), st.integers(40, 300), st.integers(40, 300))
def test_an_empty_box_holds_none_of_the_class(seed, width, height):
    rng, mask = np.random.default_rng(seed), np.zeros((height, width), bool)
    top, left = rng.integers(height), rng.integers(width)
    mask[top : top + height // 4, left : left + width // 4] = True
    left, top, right, bottom = pixel_box(empty_box(mask, rng), Size(width, height))
    assert not mask[top + 1 : bottom - 1, left + 1 : right - 1].any()
    assert empty_box(np.ones_like(mask), rng) is None


def test_variations_carry_their_labels_and_their_photo_s_fold(training_set, engine):
    augmenter = Augmenter(training_set, engine)
    photos = {photo.image: photo for photo in augmenter.positives()}
    for flip in augmenter.variations()[: len(photos)]:
        original = photos[flip.image].share.reshape(flip.raw.patches.shape[:2])
        assert flip.share == approx(original[:, ::-1].ravel(), abs=0.1)
    for close in augmenter.close_ups():
        assert close.fold == photos[close.image].fold
        assert close.share.mean() > 1.5 * photos[close.image].share.mean()


def test_one_photo_makes_a_class_whose_quality_is_unknown(training_set, engine):
    learned = learn(
        replace(training_set, positives=training_set.positives[:1], negatives=()), engine
    )
    assert set(score(learned, training_set, engine).quality().model_dump().values()) == {None}
    assert all(np.isfinite(tensor).all() for tensor in learned.tensors.values())


def test_a_photo_with_the_wrong_mask_is_the_suspect(training_set, engine):
    first, *others = training_set.positives
    target = first.read_target()
    wrong = Positive(first.image, lambda: Target(np.roll(target.mask, 120, 1), target.void))
    learned = learn(
        given := replace(training_set, positives=[wrong, *others], negatives=()), engine
    )
    assert suspects(score(learned, given, engine), given.photos) == [first.image]


def test_every_photo_gets_a_held_out_answer(training_set, engine):
    *masked, yes = training_set.positives
    given = replace(training_set, positives=masked, unmasked_positives=[yes.image])
    scores = score(learn(given, engine), given, engine).by_example
    answers = {
        p: one for p in given.photos for k, one in scores.items() if k.photo == content_key(p)
    }
    assert set(answers) == {*given.masked, yes.image, *given.negatives}
    assert answers[yes.image].present and not answers[yes.image].has_mask
    assert all(answers[p].intersection > 0.6 * answers[p].union for p in given.masked)
    assert not any(answers[p].present or answers[p].union for p in given.negatives)
