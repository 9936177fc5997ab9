"""The next version is learned as the live one was, and is judged against it."""

import json
from datetime import UTC, datetime

import numpy as np
import pytest
from pytest import approx

import everseg
from everseg_cascade.classes.classfile import write_class
from everseg_cascade.networks.hardware import Hardware
from everseg_datasets import open_dataset
from everseg_registry.draft import ClassSettings
from everseg_registry.learn_options import LearnOptions
from everseg_registry.registry import Addition, Registry
from everseg_registry.snapshot import Snapshot
from everseg_training.evaluation.held_out import score
from everseg_training.evaluation.scores import Score, Scores
from everseg_training.inputs import Request
from everseg_training.pipeline import publish, verdict
from everseg_training.pipeline import run as pipeline
from everseg_training.training_set import Answers, FitResult, Fold, Recipe, training_set_for
from tests.support import code_of
from tests.support.processes import run, run_json
from tests.support.shapes import BALLS, batch, scene
from tests.training.pipeline.conftest import QUICK, Killed, kill, live, photos


def add(registry, *datasets, **options):
    return everseg.learn(datasets, classes="ball", registry=registry, **(QUICK | options))


@pytest.fixture
def bad(tmp_path):
    return batch(tmp_path / "bad", BALLS[6:12], shuffled=True)


@pytest.fixture
def good(tmp_path):
    return batch(tmp_path / "good", BALLS[12:14])


def test_the_recipe_is_inherited_unless_it_is_given_anew(taught, good):
    assert add(taught, good, detail=None, seed=7).warnings == [
        "'ball' is learned with seed 7, where its live version had 0"
    ]
    assert not add(taught, detail=None).warnings
    assert {key: live(taught).settings[key] for key in ("detail", "seed", "patches")} == {
        "detail": "low",
        "seed": 7,
        "patches": 384,
    }


def test_a_correction_leaves_a_class_of_format_2_at_high_detail(empty_registry, tmp_path):
    add(empty_registry, batch(tmp_path / "one", BALLS[:1]))
    registry = Registry.open(empty_registry)
    file = registry.class_file(registry.release(), registry.release().classes[0])
    old = file.card.model_copy(update={"format": 1, "settings": {"patches": 3072}})
    registry.register([Addition(write_class(old, file.read("")))], replace=True)
    add(empty_registry, negatives=photos(tmp_path / "no", [scene(1)[0]]), detail=None)
    assert (live(empty_registry).settings["patches"], live(empty_registry).negatives) == (3072, 1)


def test_a_rollback_sets_aside_what_only_later_versions_learned(taught, bad, good):
    registry, model = Registry.open(taught), everseg.open(taught)
    edited = model.examples("ball").examples[0]
    registry.examples("ball").label(edited.photo, edited.version, "positive", None, correction=True)
    add(taught, bad, force=True)
    registry.rollback(2)
    assert (model.examples("ball").set_aside, model.examples("ball").pending) == ({3: 6}, 1)
    [learned] = add(taught, good).classes
    assert learned.images == 8 and learned.quality.iou > 0.7
    assert registry.examples("ball").find(edited.photo).kind == "positive"

    assert run_json("examples", "ball", "--restore=3", "--registry", taught)["pending"] == 6
    assert add(taught).refused and model.examples("ball").set_aside == {3: 6}
    assert code_of(lambda: model.examples("ball", restore=1)) == "unknown_batch"


def test_after_a_replacement_the_gate_looks_at_the_replacement(taught, bad, good, tmp_path):
    add(taught, bad, force=True)
    add(taught, batch(tmp_path / "first", BALLS[:6]), add=False, replace=True)
    result = add(taught, good)
    assert result.refused and result.classes[0].before == live(taught).quality
    assert "was not learned from its kept examples" in result.warnings[0]


def test_a_replacement_from_other_photos_is_scored_on_the_kept_ones(taught, bad, tmp_path):
    add(taught, batch(tmp_path / "other", BALLS[12:14]), add=False, replace=True)
    result = add(taught, bad)
    assert result.refused and result.classes[0].before.iou > 0.8


def test_a_batch_left_by_a_killed_run_is_judged_apart(taught, bad, good, meanwhile):
    meanwhile(kill)
    with pytest.raises(Killed):
        add(taught, bad)
    result = add(taught, good)
    growth = result.classes[0].growth
    assert (result.release, growth.blame, growth.set_aside, growth.added) == (3, [], [2], 2)
    assert everseg.open(taught).examples("ball").set_aside == {2: 6} and live(taught).images == 8


def test_an_export_that_lacks_a_label_does_not_unlabel_the_photo(taught, tmp_path):
    later = batch(tmp_path / "later", BALLS[4:8], unlabelled=[BALLS[5]])
    result = run("learn", later, "--add", "--registry", taught)
    assert result.returncode == 2 and f"{BALLS[5]}.png" in result.stderr
    assert everseg.open(taught).examples("ball").version == 1
    add(taught, later, force=True)
    assert (live(taught).images, live(taught).negatives) == (7, 1)
    Registry.open(taught).rollback(2)
    assert everseg.open(taught).examples("ball").images == 6


@pytest.mark.parametrize("change", ["remove", "rollback", "replace"])
def test_a_running_add_undoes_nobodys_change(taught, good, tmp_path, meanwhile, change):
    registry = Registry.open(taught)
    add(taught, good)
    changes = {
        "remove": lambda: registry.remove("ball"),
        "rollback": lambda: registry.rollback(2),
        "replace": lambda: add(taught, good, add=False, replace=True),
    }
    meanwhile(changes[change])
    more = batch(tmp_path / "more", BALLS[6:7])
    assert code_of(lambda: add(taught, more)) == "class_changed" and registry.latest() == 4
    assert everseg.open(taught).examples("ball").pending == 1


def test_a_run_that_a_later_one_overtakes_is_in_that_ones_version(
    taught, good, tmp_path, meanwhile
):
    meanwhile(lambda: add(taught, batch(tmp_path / "more", BALLS[6:7])))
    assert add(taught, good).release == 3 and live(taught).images == 9


def test_a_confidence_set_by_hand_during_the_training_stands(taught, tmp_path, meanwhile):
    def answer(number):
        yes = [scene(index)[0] for index in BALLS[8 + 6 * number : 14 + 6 * number]]
        return add(taught, positives=photos(tmp_path / str(number), yes), force=True).classes[0]

    registry = Registry.open(taught)
    assert answer(0).min_confidence == registry.release().classes[0].min_confidence < 0.5
    meanwhile(lambda: registry.set("ball", ClassSettings(min_confidence=0.77)))
    assert answer(1).min_confidence is None
    assert registry.release().classes[0].min_confidence == 0.77


def test_the_reported_iou_is_of_pixels_and_comes_with_its_error(taught, tmp_path):
    unseen = batch(tmp_path / "val", BALLS[20:26])
    result = run("evaluate", unseen, "--detail=low", "--json", "--registry", taught)
    quality = live(taught).quality
    assert 100 * quality.iou == approx(json.loads(result.stdout)["classes"]["ball"]["iou"], abs=4)
    assert 0 < quality.iou_error < 0.05
    again = run("learn", "--class=ball", "--add", "--quick", "--dry-run", "--registry", taught)
    assert f"IoU {quality.iou:.0%} ± {100 * quality.iou_margin:.0f} (6 photos)" in again.stdout
    assert "Its IoU got no worse." in again.stdout


def test_few_photos_are_too_few_to_tell_and_the_version_is_published(empty_registry, good):
    add(empty_registry, good)
    result = add(empty_registry)
    assert not result.refused and result.classes[0].growth.outcome == "too_few"
    assert result.classes[0].growth.reason.startswith("Too few photos to tell")


def test_the_figures_are_of_the_graph_that_serves(taught, engine, tmp_path):
    """The class is scored on a photo that it never saw, and is then asked about it."""
    registry, folder = Registry.open(taught), batch(tmp_path / "val", BALLS[20:21])
    file = registry.class_file(registry.release(), registry.release().classes[0])
    with open_dataset(folder) as dataset:
        examples, whole = training_set_for("ball", dataset, Recipe()), Fold(file.read(""))
        learned = FitResult(file.card, whole.tensors, examples.photos, lambda _: whole)
        [scored] = score(learned, examples, engine).by_example.values()
    [served] = everseg.open(taught).segment(folder / f"{BALLS[20]}.png").segments
    assert scored.confidence == approx(served.confidence, abs=1e-6)
    assert scored.intersection == (served.mask & (scene(BALLS[20])[1] == 1)).sum()


def test_scores_from_another_graph_are_not_compared(taught, good):
    registry = Registry.open(taught)
    file = registry.class_file(registry.release(), registry.release().classes[0])
    keys = Scores.load(file.read("scores.")).by_example
    perfect = Scores(dict.fromkeys(keys, Score(True, True, 1, 9, 9, 1))).tensors()
    other = {"exact": "merged", "merged": "exact"}[file.card.settings["scored_on"]]
    card = file.card.model_copy(update={"settings": file.card.settings | {"scored_on": other}})
    registry.register([Addition(write_class(card, file.read("") | perfect))], replace=True)
    result = add(taught, good)
    assert result.release and result.classes[0].before.iou == approx(file.card.quality.iou)


@pytest.mark.parametrize("keeps", [False, True], ids=["--replace", "--add --replace"])
def test_a_replacement_is_held_to_the_examples_unless_forced(taught, bad, keeps):
    result = add(taught, bad, add=keeps, replace=True)
    [learned] = result.classes
    assert result.refused and learned.growth.reason == "Its IoU got worse."
    assert learned.before == live(taught).quality and learned.growth.after.masks == 6
    assert everseg.open(taught).examples("ball").set_aside == ({2: 6} if keeps else {})
    assert add(taught, bad, add=keeps, replace=True, force=True).release == 3


def test_a_replacement_undoes_no_version_that_it_was_not_judged_against(
    taught, good, tmp_path, meanwhile
):
    meanwhile(lambda: add(taught, good))
    same = batch(tmp_path / "same", BALLS[:6])
    assert code_of(lambda: add(taught, same, add=False, replace=True)) == "class_changed"


def test_after_a_concurrent_release_the_same_decision_is_taken_again(
    taught, good, tmp_path, monkeypatch
):
    """The first run began earlier and publishes earlier, so the second must pass against it."""
    registry, options = Registry.open(taught), LearnOptions(**QUICK)

    def trained(folder):
        with open_dataset(folder) as dataset:
            request = Request(options, [dataset], Answers(), datetime.now(UTC))
            pending = pipeline.train(request, Snapshot.newest(registry), Hardware(), folder)
        return publish.stored(pending, registry, options)

    first, second = trained(good), trained(batch(tmp_path / "more", BALLS[6:7]))
    publish.publish(first, registry, options)
    with monkeypatch.context() as patch:
        patch.setattr(verdict, "_compare", lambda *_: ("worse", ""))
        assert code_of(lambda: publish.publish(second, registry, options)) == "class_changed"
    assert publish.publish(second, registry, options).release == 4


@pytest.mark.parametrize("values", [np.zeros((2, 5)), np.full((2, 6), np.nan), np.zeros(())])
def test_scores_that_cannot_be_read_are_none(values):
    assert not Scores.load({"scores.keys": np.zeros((2, 2)), "scores.values": values}).by_example
