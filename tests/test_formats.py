"""What any release stored still opens, and answers as it did."""

import json
import shutil

import pytest
from pytest import approx

import everseg
from everseg_registry.registry import Addition, Registry
from tests.fixtures.record import answers, kbk_answers
from tests.support import ROOT
from tests.support.processes import Server, run_json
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
    assert answers(empty_registry, 2) == approx(expected["ball.everseg"], abs=CLOSE)
