"""`learn --method kbk`, from a dataset to a served tagger."""

import pytest

import everseg
from everseg_cascade.taggers.kbk.file import KbkFile
from everseg_registry.registry import Addition, Registry
from everseg_training.learners.kbk import learning
from tests.conftest import copy_registry
from tests.support.classes import starter_path
from tests.support.processes import TOKEN, Server, run, run_json
from tests.support.tagged import TEST, peak_label, tags_of, write_tagged

BOTH = 11


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_tagged(tmp_path_factory.mktemp("tagged"))


@pytest.fixture(scope="module")
def template(data, empty_template, tmp_path_factory):
    """Release 2 has a tagger of balls, and release 3 adds crates. Neither has any class."""
    folder = copy_registry(empty_template, tmp_path_factory.mktemp("kbk") / "registry")
    for name in ("ball", "crate"):
        everseg.learn(data, classes=[name], registry=folder, method="kbk", replay=1)
    return folder


@pytest.fixture
def registry(template, tmp_path):
    return copy_registry(template, tmp_path / "registry")


def live_card(folder):
    registry = Registry.open(folder)
    release = registry.release()
    data = registry.blobs.path(release.artifacts.taggers["kbk"]).read_bytes()
    return KbkFile.from_bytes(data, release.backbone.identity).card


def test_it_is_served_without_torch_and_rolled_back_exactly(data, registry):
    def ask(index, **query):
        image = (data / f"{index}.jpg").read_bytes()
        return server.http.post("/v1/tags", content=image, params={"tagger": "kbk", **query})

    with Server(registry, env={"PYTHONPROFILEIMPORTTIME": "1"}) as server:
        for index in TEST:
            tags = ask(index).json()["tags"]
            assert {tag["label"] for tag in tags} == tags_of(index)
            assert set(tags[0]) == {"label", "score", "confidence", "present"}
        for tag in ask(BOTH, explain=True).json()["tags"]:
            assert peak_label(tag["heatmap"], BOTH) == tag["label"]
        assert ask(BOTH, classes="dog").json()["code"] == "unknown_class"
        refused = ask(BOTH, release=1)
        assert (refused.status_code, refused.json()["code"]) == (422, "no_kbk_tagger")

        before = ask(BOTH, release=2, top_k=9).json()["tags"]
        assert server.admin.post("/v1/admin/rollback", json={"release": 2}).is_success
        after = ask(BOTH, top_k=9).json()
        assert (after["release"], after["tags"]) == (4, before)
        assert [tag["label"] for tag in before] == ["ball"]
        imported = {line.rpartition("|")[2].strip() for line in server.log.splitlines()}
    assert "everseg_cascade.taggers.kbk.network" in imported and "torch" not in imported


def test_it_outlives_changes_to_the_classes_beside_it(data, registry):
    model = everseg.open(registry)
    before = model.tags(data / "9.jpg", tagger="kbk", classes=["CRATE"]).tags
    Registry.open(registry).register([Addition(starter_path("cat").read_bytes())])
    assert model.tags(data / "9.jpg", tagger="kbk", classes=["crate"]).tags == before
    assert [(tag.label, tag.present) for tag in before] == [("crate", False)]
    assert model.classes == ["cat"]


def test_a_known_class_is_learned_again_only_on_request(data, registry):
    with pytest.raises(everseg.Error, match="the KBK tagger knows 'ball'"):
        everseg.learn(data, registry=registry, method="kbk")
    result = everseg.learn(data, classes=["ball"], registry=registry, method="kbk", replace=True)
    assert (result.release, result.classes[0].images, result.classes[0].negatives) == (4, 6, 3)
    assert [(c.name, c.step) for c in live_card(registry).classes] == [("crate", 2), ("ball", 3)]


def test_a_dry_run_publishes_nothing(data, registry):
    result = everseg.learn(data, registry=registry, method="kbk", replace=True, dry_run=True)
    assert (result.release, Registry.open(registry).latest()) == (None, 3)


@pytest.mark.parametrize("tagger_changed", [True, False])
def test_a_concurrent_change_is_never_lost(data, registry, monkeypatch, tagger_changed):
    other, learn_step = Registry.open(registry), learning.learn_step

    def learn_while_another_publishes(*arguments):
        if tagger_changed:
            other.rollback(2)
        else:
            other.register([Addition(starter_path("cat").read_bytes())])
        return learn_step(*arguments)

    monkeypatch.setattr(learning, "learn_step", learn_while_another_publishes)
    arguments = {"classes": ["crate"], "registry": registry, "method": "kbk", "replace": True}
    if tagger_changed:
        with pytest.raises(everseg.Error, match="the KBK tagger in release 4 is not the one"):
            everseg.learn(data, **arguments)
        assert other.release().artifacts.taggers == other.release(2).artifacts.taggers
    else:
        assert everseg.learn(data, **arguments).release == 5
        assert (live_card(registry).version, other.release().classes[0].name) == (3, "cat")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"out": "files"}, "no class files or layers"),
        ({"layer": "top"}, "no class files or layers"),
        ({"without": ["hpf"]}, "no part 'hpf'"),
        ({"without": ["hfp"]}, "first learned with HFP"),
        ({"replay": -1}, "cannot be negative"),
        ({"replay": 2, "method": "default"}, "are for --method kbk"),
    ],
)
def test_options_that_do_not_fit_are_refused(data, registry, arguments, message):
    with pytest.raises(everseg.Error, match=message):
        everseg.learn(data, registry=registry, **{"method": "kbk", **arguments})


def test_positives_alone_are_refused(data, registry, tmp_path):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "0.jpg").write_bytes((data / "0.jpg").read_bytes())
    with pytest.raises(everseg.Error, match="KBK needs images without 'toy'"):
        everseg.learn(tmp_path / "photos", classes=["toy"], registry=registry, method="kbk")


def test_it_shows_in_classes_evaluate_jobs_and_changes(data, registry):
    assert "KBK tagger, version 2: ball, crate" in run("classes", "--registry", registry).stdout
    scored = run_json("evaluate", data, "--tagger", "kbk", "--registry", registry)
    assert {name: score["ap"] for name, score in scored["classes"].items()} == {
        "ball": 100,
        "crate": 100,
    }
    with Server(registry) as server, everseg.Client(server.url, token=TOKEN) as client:
        assert client.rollback(1).change == "roll back to release 1, remove the KBK tagger"
        assert client.wait(client.submit(data, classes="crate", method="kbk")).release == 5
        assert [release.taggers for release in client.releases(last=2)] == [[], ["kbk"]]
        assert server.http.get("/v1/classes").json()["taggers"][0]["classes"] == ["crate"]
