"""What any release stored still opens, and answers as it did."""

import json
import shutil

import pytest
from pytest import approx

import everseg
from everseg_core.masks.rle import Rle
from everseg_registry.blobs import digest_of
from everseg_registry.draft import ClassSettings
from everseg_registry.listings import list_releases
from everseg_registry.registry import Addition, Registry
from everseg_training import creation
from everseg_training.networks import prepare
from tests.fixtures.record import answers, kbk_answers, masks
from tests.support import ROOT
from tests.support.processes import Server, run_json
from tests.support.shapes import batch
from tests.support.tagged import write_tagged

FIXTURES = ROOT / "tests" / "fixtures"
CLOSE = 0.001
"""The third promise: for scores and confidences, and for the share of pixels that differ."""
RELEASED = {
    "format-1.zip": "6350391fcf53f85a95a3fd999064e0b099d8fc4779c0d20a84e92fd7d40bf9fc",
    "format-2.zip": "ceb91beb9566b31c91f2e82d2f0c15c067a0c098357bcfda55e737ff667f0e6c",
    "format-3.zip": "48c851c5d841e15b86ed6d08e9c05bb9d0fe7196dd6b247b39b2dc79119a88dc",
    "masks.json": "8e4d266ddc13b31cc7e222ecf42e2499c751c3f83428bcbd452adcf60d2e6d30",
}
"""`masks.json` has the masks that commit 0dcb1c6 gave for every release of those fixtures."""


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


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_fixture_is_never_recorded_again(name):
    assert digest_of(FIXTURES / name) == RELEASED[name]


@pytest.mark.parametrize("name", ["format-1", "format-2", "format-3"])
def test_every_release_gives_the_pixels_that_it_did(name, tmp_path):
    shutil.unpack_archive(FIXTURES / f"{name}.zip", tmp_path)
    for number, then in enumerate(json.loads((FIXTURES / "masks.json").read_text())[name], 1):
        now = masks(tmp_path / "registry", number)
        assert now.keys() == then.keys()
        for key, mask in now.items():
            assert (mask != Rle(size=mask.shape, counts=then[key]).decode()).mean() <= CLOSE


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
    assert registry.set("ball", ClassSettings(min_instance_confidence=0.3)).release.format == 4
    assert answers(format_1, newest + 1) == then
    assert [one.format for one in list_releases(registry).releases] == [1] * newest + [4]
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
    assert (new.format, new.classes, new.backbone.network.export_version) == (4, old.classes, 1000)
    assert [entry.classes for entry in new.artifacts.arbiters.values()] == [(1,), (2,)]
    assert not creation.upgrade_registry(registry, refiner="none").changed
    now = answers(format_1, new.number)
    assert now["ball score"] == approx(then["ball score"], abs=1e-4)
    assert now["ball confidence"] > then["ball confidence"]
    assert registry.remove("crate").release.artifacts.confidence == shifted
    back = registry.rollback(old.number).release
    assert (back.format, back.backbone) == (4, old.backbone)
    assert answers(format_1, back.number) == answers(format_1, old.number) == then
