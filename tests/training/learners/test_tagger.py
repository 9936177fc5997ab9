"""The default tagger: classes from image-level labels."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from sklearn.linear_model import LogisticRegression

import everseg
from everseg_cascade.classes.classfile import ClassFile, write_class
from everseg_cascade.routers import RouterBank
from everseg_registry.registry import Addition, Registry
from everseg_training.evaluation.held_out import score
from everseg_training.features import encode_file
from everseg_training.feedback.advice import suspects
from everseg_training.learners import tagger
from everseg_training.learners.tagger.calibration import calibrate
from everseg_training.learners.tagger.logistic import fit_logistic
from everseg_training.training_set import Positive, TrainingSet
from tests.support import ASTRONAUT, CAT
from tests.support.classes import renamed
from tests.support.tagged import TEST, TRAIN, peak_label, tags_of, write_tagged

PATCHES = 192


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_tagged(tmp_path_factory.mktemp("tagged"))


@pytest.fixture(scope="module")
def training_set(data):
    balls = [Positive(data / f"{i}.jpg", None) for i in TRAIN if "ball" in tags_of(i)]
    others = [data / f"{i}.jpg" for i in TRAIN if "ball" not in tags_of(i)]
    return TrainingSet("ball", balls, others, seed=0, patches=PATCHES)


def present(learned, engine, paths, patches=PATCHES):
    data = write_class(learned.card, learned.tensors)
    file = ClassFile.from_bytes(data, engine.network, engine.identity)
    bank = RouterBank.of([file.router()], [file.card.calibration], exact=True)
    encoded = (encode_file(engine, path, patches)[1] for path in paths)
    return [bank.scores(features)[0] > file.card.threshold for features in encoded]


def test_replacing_masks_with_tags_alone_is_warned_of(data, starter_registry):
    Registry.open(starter_registry).register([Addition(renamed("cat", "Ball"))])
    result = everseg.learn(data, registry=starter_registry, replace=True)
    assert "'Ball' has masks in its live version, and its replacement only tags" in result.warnings


def test_tags_mix_with_segmenting_classes_and_change_none(data, starter_registry):
    model = everseg.open(starter_registry)
    before = model.tags(CAT, classes=model.classes).tags
    result = everseg.learn(data, registry=starter_registry)
    assert [(c.name, c.tag_only) for c in result.classes] == [("ball", True), ("crate", True)]
    assert model.tags(CAT, classes=[tag.label for tag in before]).tags == before
    for index in TEST:
        tags = model.tags(data / f"{index}.jpg", classes=["ball", "crate"], explain=True).tags
        assert {tag.label for tag in tags if tag.present} == tags_of(index)
        assert all(peak_label(t.heatmap, index) == t.label for t in tags if t.present)
    both = model.tags(data / "11.jpg", classes=["ball"]).tags
    Registry.open(starter_registry).remove("crate")
    assert model.tags(data / "11.jpg", classes=["ball"]).tags == both
    assert "ball" not in [segment.label for segment in model.segment(data / "11.jpg").segments]


@pytest.mark.parametrize("patches", [PATCHES, 768])
def test_it_answers_at_any_resolution(training_set, engine, data, patches):
    learned = tagger.learn(training_set, engine)
    assert present(learned, engine, [data / "9.jpg", data / "10.jpg"], patches) == [True, False]
    quality = score(learned, training_set, engine).quality()
    assert quality.recall > 0.8 and quality.false_alarms == 0


@pytest.mark.parametrize("count", [1, 2, 6])
def test_positives_alone_are_enough(training_set, engine, data, count):
    alone = replace(training_set, positives=training_set.positives[:count], negatives=[])
    learned = tagger.learn(alone, engine)
    assert present(learned, engine, [data / "9.jpg", CAT, ASTRONAUT]) == [True, False, False]
    quality = score(learned, alone, engine).quality()
    assert quality.false_alarms is None
    assert (quality.recall is None) == (count == 1)


def test_a_mislabelled_image_is_named(training_set, engine):
    wrong = replace(training_set, positives=[*training_set.positives, Positive(CAT, None)])
    assert suspects(score(tagger.learn(wrong, engine), wrong, engine), wrong.photos) == [CAT]


def test_the_same_lesson_gives_the_same_bytes(training_set, engine):
    one, two = (tagger.learn(training_set, engine) for _ in range(2))
    assert write_class(one.card, one.tensors) == write_class(two.card, two.tensors)


def test_images_past_the_caps_are_not_read(training_set, engine, data, monkeypatch):
    for name, value in {"MAX_POSITIVES": 6, "MAX_NEGATIVES": 3, "_SCOUTS": 3}.items():
        monkeypatch.setattr(tagger, name, value)
    positives = [*training_set.positives, Positive(data / "missing.jpg", None)]
    negatives = [*training_set.negatives, data / "missing.jpg"]
    learned = tagger.learn(replace(training_set, positives=positives, negatives=negatives), engine)
    assert (learned.card.images, learned.card.negatives) == (6, 3)
    assert present(learned, engine, [data / "9.jpg", data / "10.jpg"]) == [True, False]


def test_hard_negatives_raise_the_bar_and_easy_ones_leave_it():
    positives = np.linspace(0.78, 0.82, 30, dtype=np.float32)
    alone = calibrate(positives, positives[:0], ordinary=0.1)
    assert calibrate(positives, positives - 0.7, ordinary=0.1) == alone
    assert alone.score(0.72) > 0.5
    assert calibrate(positives, positives - 0.06, ordinary=0.1).centre == approx(0.77, abs=1e-3)


@pytest.mark.parametrize("negatives", [[0.5], [0.5, 0.5], [0.9, 0.95]])
def test_negatives_that_tell_nothing_are_ignored(negatives):
    positives = np.array([0.5, 0.5], np.float32)
    alone = calibrate(positives, positives[:0], ordinary=0.1)
    assert calibrate(positives, np.array(negatives, np.float32), ordinary=0.1) == alone


def test_the_regression_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    inputs = rng.normal(0.2, 0.3, (200, 10)).astype(np.float32)
    truth = inputs[:, 0] + rng.normal(0, 0.2, 200) > 0.4
    expected = LogisticRegression(C=2, tol=1e-8).fit(inputs, truth).coef_[0]
    assert fit_logistic(inputs, truth, np.zeros(10, np.float32), 0.5) == approx(expected, abs=0.01)
    prior = np.ones(10, np.float32)
    assert fit_logistic(inputs, truth, prior, 1e5) == approx(prior, abs=0.01)


def test_yes_answers_alone_make_a_tag_class_with_held_out_answers(training_set, engine):
    given = replace(training_set, positives=[], unmasked_positives=training_set.unmasked)
    scores = score(tagger.learn(given, engine), given, engine)
    assert len(scores.by_example) == len(given.photos)
    assert scores.quality().recall > 0.8 and scores.quality().false_alarms == 0
