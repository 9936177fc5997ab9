"""The tagging benchmark's protocols and figures, and whole runs on made-up scenes."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from everseg_core.errors import ParameterError
from everseg_datasets import Sample, open_dataset
from everseg_registry.learn_options import KbkPart
from everseg_training.benchmarks.tagging import frozen, shared
from everseg_training.benchmarks.tagging.course import StepPredictions
from everseg_training.benchmarks.tagging.protocol import TaggingProtocol, TaggingStep
from everseg_training.benchmarks.tagging.results import calibration_error, step_figures
from everseg_training.benchmarks.tagging.run import TaggingPlan, run
from everseg_training.benchmarks.tagging.variants import TaggingMethod, variants_of
from tests.support.tagged import write_tagged


def samples(*tags):
    return [Sample(Path(str(index)), frozenset(names)) for index, names in enumerate(tags)]


@pytest.mark.parametrize(
    ("text", "groups"),
    [("B0-C2", ["ab", "cd", "e"]), ("b3-c1", ["abc", "d", "e"]), ("B5-C1", ["abcde"])],
)
def test_classes_come_in_groups(text, groups):
    steps = TaggingProtocol.parse(text).steps(samples("abcde"), "abcde", seed=0)
    assert ["".join(step.new) for step in steps] == groups


@pytest.mark.parametrize("text", ["10-2", "B10", "B4-C0", "B-1-C2", "B6-C1", ""])
def test_a_bad_protocol_is_refused(text):
    with pytest.raises(ParameterError, match=r"not a protocol|begins with 6"):
        TaggingProtocol.parse(text).steps(samples("abcde"), "abcde", seed=0)


@given(st.lists(st.sets(st.sampled_from("abcz")), max_size=20), st.integers(0, 9))
def test_a_shares_images_between_steps_and_b_does_not(tags, seed):
    data = samples("a", "b", "c", *tags)
    overlap, disjoint = (TaggingProtocol(2, 1, b).steps(data, "abc", seed) for b in (False, True))
    for a, b in zip(overlap, disjoint, strict=True):
        assert list(a.images) == [i for i, s in enumerate(data) if s.present & set(a.new)]
        assert set(b.images) <= set(a.images)
    once = sorted(image for step in disjoint for image in step.images)
    assert once == sorted({image for step in overlap for image in step.images})


def test_b_names_a_class_that_it_leaves_no_image():
    with pytest.raises(ParameterError, match=r"leaves '[ab]' no image"):
        TaggingProtocol(1, 1, disjoint=True).steps(samples("ab"), "ab", seed=0)


def test_the_ablation_is_the_papers():
    assert [variant.label for variant in variants_of([TaggingMethod.KBK], ablation=True)] == [
        "kbk",
        "kbk without cgc",
        "kbk without spu, cgc",
        "kbk without ure, spu, cgc",
        "finetune",
    ]
    with pytest.raises(ParameterError, match="for --method kbk"):
        variants_of([TaggingMethod.DEFAULT], [KbkPart.URE])


def test_figures_of_a_case_worked_by_hand():
    # The fourth image holds neither class, and the fifth is unlabelled for "a".
    labels = np.array([[1, 0], [1, 1], [0, 1], [0, 0], [-1, 1]], np.int8)
    first = np.array([[0.9], [0.8], [0.1], [0.2], [1]], np.float32)
    second = np.array([[0.9, 0.1], [0.3, 0.9], [0.6, 0.8], [0.7, 0.99], [1, 0.4]], np.float32)
    answers = [StepPredictions(confidence, confidence > 0.5) for confidence in (first, second)]
    one, two = step_figures(answers, [TaggingStep(("a",), ()), TaggingStep(("b",), ())], labels)
    assert (one.test_images, one.map, one.forgetting) == (2, 100, None)
    assert two.test_images == 4
    assert two.aps == approx({"a": 100 * (1 + 2 / 3) / 2, "b": 100})
    assert two.cf1 == approx((50 + 80) / 2)
    assert two.of1 == approx(100 * 2 * 3 / (5 + 4))
    assert two.forgetting == approx(100 - 100 * (1 + 2 / 4) / 2)
    assert two.present_calibration_error == approx((0.1 + 0.1 + 0.6 + 0.2) / 4)


def test_calibration_error_nets_out_within_a_bin_only():
    confidence = np.array([0.25] * 4 + [1] * 4, np.float32)
    assert calibration_error(np.array([1, 0, 0, 0, 1, 1, 1, 1], bool), confidence) == 0
    assert calibration_error(np.array([1, 1, 0, 0, 1, 1, 1, 0], bool), confidence) == 0.25


@pytest.fixture(scope="module")
def splits(tmp_path_factory):
    root = write_tagged(tmp_path_factory.mktemp("tagged"))
    with open_dataset(root) as train, open_dataset(root, purpose="evaluate") as test:
        yield train, test


def test_every_method_runs_and_resumes(splits, engine, tmp_path, monkeypatch):
    plan = TaggingPlan(
        TaggingProtocol(1, 1),
        variants_of(list(TaggingMethod)),
        patches=192,
        replay=3,
        work=tmp_path,
    )
    result = run(plan, *splits, engine)
    assert [variant.label for variant in (result, *result.compared)] == list(TaggingMethod)
    assert [(step.new, step.test_images) for step in result.steps] == [
        (["ball"], 2),
        (["crate"], 3),
    ]
    assert (result.last_map, result.compared[-1].last_map) == (100, 100)

    monkeypatch.delattr(shared, "learn_step")
    monkeypatch.delattr(frozen.tagger, "learn")
    monkeypatch.delattr(type(engine), "encode")
    assert run(plan, *splits, engine) == result


def test_a_step_sees_no_label_of_another(splits, engine, tmp_path, monkeypatch):
    training_sets, learn = [], frozen.tagger.learn
    monkeypatch.setattr(frozen.tagger, "learn", lambda x, e: training_sets.append(x) or learn(x, e))
    plan = TaggingPlan(
        TaggingProtocol(1, 1), variants_of([TaggingMethod.DEFAULT]), patches=192, work=tmp_path
    )
    run(plan, *splits, engine)
    assert [(len(x.positives), len(x.negatives)) for x in training_sets] == [(6, 0), (6, 0)]
    run(replace(plan, replay=6), *splits, engine)
    assert [(x.name, len(x.negatives)) for x in training_sets[2:]] == [("crate", 3)]


def test_training_images_are_never_scored(splits, engine, tmp_path):
    plan = TaggingPlan(
        TaggingProtocol(1, 1), variants_of([TaggingMethod.DEFAULT]), patches=192, work=tmp_path
    )
    with pytest.raises(ParameterError, match="no labelled image is left to score"):
        run(plan, splits[0], splits[0], engine)
