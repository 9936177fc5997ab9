"""A class that is learned from good parts alone."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import everseg
from everseg_cascade.calibration import Calibration
from everseg_cascade.heads.anomaly import confidence_and_mask
from everseg_registry.registry import Addition, Registry
from everseg_training.learners.anomaly import bank
from everseg_training.learners.anomaly.cut import GoodScores
from tests.conftest import copy_registry
from tests.support import CAT, code_of, iou
from tests.support.parts import part, write_parts
from tests.support.processes import run, run_json


@pytest.fixture(scope="module")
def model(inspected):
    return everseg.open(inspected.registry)


def flaw(model, image, **options):
    [tag] = model.tags(image, classes=["flaw"], **options).tags
    return tag


def test_it_has_a_layer_of_its_own_and_says_what_it_will_reject(inspected):
    assert (inspected.card.head_kind, inspected.report.layer) == ("anomaly", "flaw")
    assert len(inspected.data) < 1e6
    expected = inspected.card.settings["expected_false_alarms"]
    assert expected == pytest.approx(max(0.025, inspected.report.quality.false_alarms))
    assert f"reject about {expected:.1%} of good parts" in " ".join(inspected.report.advice)


def test_a_good_part_counts_zero_and_another_kind_of_photo_is_unchecked(model):
    good, other = (model.instances(image) for image in (part(20)[0], CAT))
    assert (good.counts, good.unchecked) == ({}, [])
    assert other.unchecked == model.segment(CAT).unchecked == model.tags(CAT).unchecked == ["flaw"]


def test_a_stain_has_a_mask_an_object_and_heat(model):
    image, stain = part(21, stain=20)
    [segment] = model.segment(image).segments
    [found] = model.instances(image, measure=True).instances
    assert iou(segment.mask, stain) > 0.5 and iou(found.mask, segment.mask) > 0.95
    heat = np.array(flaw(model, image, explain=True).heatmap)
    hottest = np.array(np.unravel_index(heat.argmax(), heat.shape)) + 0.5
    assert stain[tuple((hottest / heat.shape * stain.shape).astype(int))]


def test_the_confidence_keeps_the_order_of_faults_however_plain(model):
    good, faulty = (flaw(model, part(22, stain)[0]) for stain in (0, 12))
    assert good.confidence < 0.5 < faulty.confidence and (good.present, faulty.present) == (0, 1)
    cut = Calibration(centre=-2, slope=50)
    rising = [
        confidence_and_mask(np.full(9, score, np.float32), cut)[0]
        for score in (-4, -3, -2, -1, 0, 0.5)
    ]
    assert rising[2] == pytest.approx(0.5, abs=1e-4) and (np.diff(rising) > 0).all()


@pytest.mark.parametrize(
    ("precision", "detail"), [("fp32", None), ("int8", "low"), ("int8", "high")]
)
def test_its_cut_holds_on_any_graph_and_at_any_detail(inspected, precision, detail):
    model = everseg.open(inspected.registry, precision=precision)
    found = [flaw(model, part(23, stain)[0], detail=detail).present for stain in (0, 12)]
    assert found == [False, True]


def test_more_good_parts_teach_it_what_to_pass(inspected, tmp_path):
    folder = copy_registry(inspected.registry, tmp_path / "registry")
    stamped = write_parts(tmp_path / "stamped", range(30, 40), stain=8)
    assert flaw(everseg.open(folder), part(41, 8)[0]).present
    [report] = everseg.learn(classes=["flaw"], good=stamped, registry=folder, add=True).classes
    assert (report.negatives, report.growth.worse, report.layer) == (20, False, "flaw")
    assert not flaw(everseg.open(folder), part(41, 8)[0]).present


def test_a_faulty_photo_among_the_good_is_named(empty_registry, tmp_path):
    good = write_parts(write_parts(tmp_path / "good", range(9)), [50], stain=20)
    [report] = everseg.learn(classes=["flaw"], good=good, registry=empty_registry).classes
    assert "unlike the others: part-50.png." in " ".join(report.advice)


def test_under_five_different_photos_are_refused(empty_registry, tmp_path):
    good = write_parts(tmp_path / "good", range(4))
    part(0)[0].save(good / "copy.png")
    refused = code_of(lambda: everseg.learn(classes=["flaw"], good=good, registry=empty_registry))
    assert refused == "too_few_good_parts"


def test_every_folder_of_good_parts_is_learned_from(empty_registry, tmp_path):
    day, night = write_parts(tmp_path / "day", range(3)), write_parts(tmp_path / "night", [3, 4, 5])
    (night / "part-3.png").rename(night / "part-0.png")
    command = "learn", "--class", "flaw", "--registry", empty_registry, "--good", day, "--good"
    assert run_json(*command, night, "--add")["classes"][0]["negatives"] == 6
    assert "give a folder, not a file" in run(*command, day / "part-0.png").stderr


def test_a_folder_with_no_labels_leads_to_good(empty_registry, tmp_path):
    done = run("learn", write_parts(tmp_path / "parts", range(5)), "--registry", empty_registry)
    assert done.returncode == 2 and "--good" in done.stderr


@pytest.mark.parametrize(
    ("tensor", "spoil"),
    [("head.cuts", lambda one: -one), ("head.cuts", lambda one: one * np.float32("nan"))],
)
def test_a_wrong_tensor_is_refused_by_name(inspected, empty_registry, tensor, spoil):
    data = inspected.variant(changed={tensor: spoil(inspected.tensors[tensor])})
    with pytest.raises(everseg.Error, match=tensor):
        Registry.open(empty_registry).register([Addition(data)])


@pytest.mark.parametrize("photos", [5, 20])
def test_the_cut_rejects_about_the_share_that_it_claims(photos):
    rng, rejected = np.random.default_rng(0), []
    for scores in rng.normal(-2, 0.2, (300, photos)).tolist():
        cut = GoodScores.of(scores).cut(scores, [])
        rejected.append((rng.normal(-2, 0.2, 200) > cut.centre).mean())
    assert 0.015 < np.mean(rejected) < 0.05


@given(st.lists(st.floats(-3, 1), min_size=1, max_size=30))
def test_faulty_photos_never_make_it_reject_over_a_tenth(faulty):
    good = np.random.default_rng(0).normal(-2, 0.2, 20).tolist()
    scores = GoodScores.of(good)
    assert scores.rejected_by(scores.cut(good, faulty)) <= 0.1 + 1e-6


def test_faulty_photos_under_the_cut_lower_it():
    good = np.random.default_rng(0).normal(-2, 0.2, 20).tolist()
    own = (scores := GoodScores.of(good)).cut(good, []).centre
    assert scores.cut(good, [own - 0.05] * 10).centre < own


def test_a_rare_look_stays_in_the_bank_however_many_photos_follow(monkeypatch):
    monkeypatch.setattr(bank, "_AT_ONCE", 300)
    monkeypatch.setattr(bank, "_MAX_PATCHES", 20)
    photos = np.random.default_rng(0).normal(0, 0.01, (40, 50, 16)).astype(np.float32)
    photos[3, 7] = 1
    filled = bank.fill_bank(zip(photos, range(40), strict=True), 0)
    assert len(filled.patches) == 20 and filled.folds[filled.patches[:, 0] == 1].tolist() == [3]
