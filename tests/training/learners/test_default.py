"""The default learner's parts. `tests/cli/test_main_job.py` runs it whole."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn.linear_model import Ridge

from everseg_cascade.images.photo import Size
from everseg_datasets import open_dataset
from everseg_training.feedback.advice import suspects
from everseg_training.learners.default import learn
from everseg_training.learners.default.regression import Moments
from everseg_training.learners.default.shots import Camera, empty_box, pixel_box
from everseg_training.training_set import Example, Recipe, Target, lesson_for

PATCHES = 192


@pytest.fixture(scope="module")
def lesson(shapes):
    with open_dataset(shapes) as dataset:
        yield lesson_for("ball", dataset, Recipe(patches=PATCHES))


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


def test_variations_carry_their_labels_and_their_photo_s_fold(lesson, engine):
    camera = Camera(lesson, engine)
    photos = {photo.image: photo for photo in camera.positives()}
    for flip in camera.variations()[: len(photos)]:
        original = photos[flip.image].share.reshape(flip.features.patches.shape[:2])
        assert flip.share == approx(original[:, ::-1].ravel(), abs=0.1)
    for close in camera.close_ups():
        assert close.fold == photos[close.image].fold
        assert close.share.mean() > 1.5 * photos[close.image].share.mean()


def test_one_photo_makes_a_class_whose_quality_is_unknown(lesson, engine):
    learned = learn(replace(lesson, positives=lesson.positives[:1], negatives=()), engine)
    assert set(learned.card.quality.model_dump().values()) == {None}
    assert all(np.isfinite(tensor).all() for tensor in learned.tensors.values())


def test_a_photo_with_the_wrong_mask_is_the_suspect(lesson, engine):
    first, *others = lesson.positives
    target = first.read_target()
    wrong = Example(first.image, lambda: Target(np.roll(target.mask, 120, 1), target.void))
    learned = learn(replace(lesson, positives=[wrong, *others], negatives=()), engine)
    assert suspects(learned) == [first.image]
