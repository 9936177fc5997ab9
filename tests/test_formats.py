"""What any release stored still opens, and answers as it did."""

import json
import shutil

import pytest
from pytest import approx

import everseg
from everseg_registry.draft import ClassSettings
from everseg_registry.listings import list_releases
from everseg_registry.registry import Addition, Registry
from everseg_training import creation
from everseg_training.networks import prepare
from tests.fixtures.record import answers, kbk_answers
from tests.support import ROOT
from tests.support.processes import Server, run_json
from tests.support.shapes import batch
from tests.support.tagged import write_tagged

FIXTURES = ROOT / "tests" / "fixtures"
CLOSE = 0.01
"""Another processor rounds otherwise."""


@pytest.fixture(params=sorted(FIXTURES.glob("format-*.zip")), ids=lambda path: path.stem)
def stored(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path / "stored")
    return tmp_path / "stored"


@pytest.fixture
def expected(stored):
    return json.loads((stored / "expected.json").read_text())


def test_the_formats_written_today_have_a_fixture(starter_template):
    registry = Registry.open(starter_template)
    release = registry.release()
    card = registry.class_file(release, release.classes[0]).card
    assert (FIXTURES / f"format-{max(release.format, card.format)}.zip").exists()


def test_every_release_answers_as_it_did(stored, expected):
    assert run_json("verify", "--registry", stored / "registry")["ok"]
    for name, count in expected.get("examples", {}).items():
        assert len(everseg.open(stored / "registry").examples(name).examples) == count
    for number, then in enumerate(expected["releases"], 1):
        assert answers(stored / "registry", number) == approx(then, abs=CLOSE)
    assert kbk_answers(stored / "registry") == approx(expected["kbk"], abs=CLOSE)


def test_the_registry_keeps_its_jobs_and_goes_on_learning(stored, expected, tmp_path):
    folder, tags = stored / "registry", write_tagged(tmp_path / "tags")
    everseg.learn(tags, classes=["crate"], registry=folder, method="kbk")
    with Server(folder) as server:
        assert server.admin.get(f"/v1/admin/jobs/{expected['job']}").json()["state"] == "done"
        assert server.http.get("/v1/classes").json()["release"] == len(expected["releases"]) + 1


def test_a_class_file_fits_a_registry_made_today(stored, expected, empty_registry):
    Registry.open(empty_registry).register([Addition((stored / "ball.everseg").read_bytes())])
    now = answers(empty_registry, 2)
    # Its confidence is the registry's to judge, by weights that may have been refitted.
    own = {key: value for key, value in expected["ball.everseg"].items() if "confidence" not in key}
    assert {key: now[key] for key in own} == approx(own, abs=CLOSE)


@pytest.fixture
def format_1(tmp_path):
    shutil.unpack_archive(FIXTURES / "format-1.zip", tmp_path / "stored")
    return tmp_path / "stored" / "registry"


def test_an_old_registry_takes_every_change_in_todays_format(format_1):
    registry = Registry.open(format_1)
    newest = registry.latest()
    then = answers(format_1, newest)
    registry.move_alias("production", 1)
    assert registry.set("ball", ClassSettings(min_instance_confidence=0.3)).release.format == 3
    assert answers(format_1, newest + 1) == then
    assert [one.format for one in list_releases(registry).releases] == [1] * newest + [3]
    registry.set("ball", ClassSettings(layer="boxes"))
    registry.remove("ball")
    ball = registry.blobs.path(registry.release(2).find("ball").digest).read_bytes()
    assert registry.register([Addition(ball)]).classes[0].layer == "boxes"


def test_examples_of_format_2_are_added_to_rolled_back_and_forgotten(tmp_path):
    shutil.unpack_archive(FIXTURES / "format-2.zip", tmp_path)
    registry, model = Registry.open(folder := tmp_path / "registry"), everseg.open(folder)
    newest, old = registry.latest(), model.examples("ball").examples
    assert {one.state for one in old} == {"accepted"}
    more = batch(tmp_path / "more", [21, 24])
    [learned] = everseg.learn(more, registry=folder, add=True, force=True).classes
    assert (learned.images, learned.growth.added) == (5, 2) and learned.growth.after
    registry.rollback(newest)
    listed = model.examples("ball")
    assert listed.current == old and listed.set_aside == {2: 2}
    assert model.examples("ball", forget=True).deleted.photos == len(old) + 2
    stored = b"".join(path.read_bytes() for path in (folder / "examples").rglob("*.json"))
    assert not any(one.name.encode() in stored for one in listed.examples)


def test_an_upgrade_takes_new_graphs_and_weights_and_a_rollback_the_old(format_1, monkeypatch):
    registry = Registry.open(format_1)
    old = registry.release()
    then = answers(format_1, old.number)
    shifted = old.artifacts.confidence.model_copy(update={"bias": 0})
    monkeypatch.setattr(creation, "shipped_confidence", lambda: shifted)
    monkeypatch.setattr(prepare, "_EXPORT_VERSION", 1000)
    new = creation.upgrade_registry(registry, refiner="none").release
    assert (new.format, new.classes, new.backbone.network.export_version) == (3, old.classes, 1000)
    assert [entry.classes for entry in new.artifacts.arbiters.values()] == [(1,), (2,)]
    assert not creation.upgrade_registry(registry, refiner="none").changed
    now = answers(format_1, new.number)
    assert now["ball score"] == approx(then["ball score"], abs=1e-4)
    assert now["ball confidence"] > then["ball confidence"]
    assert registry.remove("crate").release.artifacts.confidence == shifted
    back = registry.rollback(old.number).release
    assert (back.format, back.backbone) == (3, old.backbone)
    assert answers(format_1, back.number) == answers(format_1, old.number) == then
