"""Learning, evaluating and the registry commands, as a user types them."""

import hashlib
import re
import shutil
from pathlib import Path

import pytest

import everseg
from tests.conftest import copy_registry
from tests.support import CAT
from tests.support.processes import Server, run, run_json
from tests.support.shapes import write_voc


@pytest.fixture(scope="module")
def learned(shapes, tmp_path_factory):
    """A registry that `learn` created, and what it reported."""
    registry = tmp_path_factory.mktemp("learned") / "registry"
    return registry, run_json("learn", shapes, "--registry", registry, "--note", "first")


def test_learn_creates_a_registry_and_publishes_one_release(learned):
    registry, report = learned
    assert report["release"] == 2
    assert [(c["name"], c["images"]) for c in report["classes"]] == [("ball", 6), ("crate", 6)]
    for entry in report["classes"]:
        assert hashlib.sha256(Path(entry["file"]).read_bytes()).hexdigest() == entry["digest"]
        assert entry["quality"]["iou"] > 0.6
        assert entry["quality"]["false_alarms"] is not None
    last = run_json("releases", "--registry", registry)["releases"][-1]
    assert (last["change"], last["note"]) == ("add ball, add crate", "first")


def test_the_classes_work_on_images_they_never_saw(learned, shapes):
    scores = run_json("evaluate", shapes, "--registry", learned[0])
    assert (scores["images"], scores["map"]) == (3, 100)
    assert min(score["iou"] for score in scores["classes"].values()) > 75
    ious = [scores["background_iou"], *(score["iou"] for score in scores["classes"].values())]
    assert scores["miou"] == pytest.approx(sum(ious) / 3)


def test_a_class_depends_on_its_own_labels_and_the_seed_alone(learned, tmp_path):
    only_balls = write_voc(tmp_path / "only balls", erase=2)
    nowhere = tmp_path / "nowhere"
    same, reseeded = (
        everseg.learn(
            only_balls, classes=["ball"], seed=seed, out=tmp_path / "out", registry=nowhere
        )
        for seed in (0, 1)
    )
    assert (
        same.classes[0].digest == learned[1]["classes"][0]["digest"] != reseeded.classes[0].digest
    )
    assert (same.release, same.classes[0].file) == (None, tmp_path / "out" / "ball.everseg")
    assert not nowhere.exists()


def test_a_dry_run_reports_and_publishes_nothing(learned, shapes):
    result = run(
        "learn", shapes, "--class", "ball", "--max-images", 4, "--dry-run", "--registry", learned[0]
    )
    assert "ball: 4 images with it" in result.stdout
    assert re.search(r"On held-out photos: IoU \d+% ± \d+ \(4 photos\), recall \d+%", result.stdout)
    assert "Too few images" in result.stdout
    assert everseg.open(learned[0]).release == 2


def test_evaluate_shows_the_background_and_says_when_figures_flatter(learned, shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    (data / "ImageSets/Segmentation/train.txt").write_text("0\n2\n")
    result = run("evaluate", data, "--split", "train", "--registry", learned[0])
    assert re.search(r"^\(background\) +9\d\.\d", result.stdout, re.M)
    assert "no validation split" in result.stderr
    assert "no image lacks ball, so" in result.stderr


def test_max_drop_fails_on_a_lost_class_and_the_report_shows_it(learned, shapes, tmp_path):
    env = {"EVERSEG_REGISTRY": str(copy_registry(learned[0], tmp_path / "registry"))}
    file = run_json("export", "CRATE", "--out", tmp_path, env=env)["file"]
    assert run_json("remove", "crate", env=env)["release"] == 3
    result = run(
        "evaluate",
        shapes,
        "--against",
        2,
        "--max-drop",
        20,
        "--report",
        tmp_path / "r.html",
        env=env,
    )
    assert result.returncode == 1 and result.stderr.endswith("Fell by more than 20 points: crate\n")
    page = (tmp_path / "r.html").read_text()
    assert re.search(r"crate</bdi><td[^>]*>removed", page)
    assert page.count('src="data:image/jpeg') == page.count("src=") == 6

    assert run_json("register", file, env=env)["release"] == 4
    restored = run_json("evaluate", shapes, "--against", 2, "--max-drop", 0, env=env)
    assert restored["against"]["classes"]["crate"] == {"status": "kept", "iou": 0, "ap": 0}
    assert run_json("rollback", 1, env=env)["release"] == 5
    assert run_json("classes", env=env) == {"release": 5, "classes": [], "taggers": []}
    assert run_json("verify", env=env)["ok"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("learn {shapes}", "'ball' exists"),
        ("learn {shapes} --class yeti", "yeti"),
        ("learn {shapes} --replace --method magic", "'magic' is not one of"),
        ("learn {tmp}/absent", "absent"),
        ("init", "already is a registry"),
        ("init --registry {tmp}/new --backbone yolo", "unknown backbone 'yolo'"),
        ("serve --registry {tmp}/absent", "no registry at"),
        ("register {cat}", "cat.jpg: not a class file"),
        ("register {tmp}/absent.everseg", "absent.everseg"),
        ("rollback 9", "no release 9"),
        ("evaluate {shapes} --release 1", "lacks the dataset's classes"),
    ],
)
def test_a_mistake_exits_2_with_one_message(learned, shapes, tmp_path, command, cause):
    words = [word.format(shapes=shapes, tmp=tmp_path, cat=CAT) for word in command.split()]
    result = run(*words, env={"EVERSEG_REGISTRY": str(learned[0])})
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


def test_a_first_serve_creates_the_starter_registry_and_prints_a_token(tmp_path):
    home = {"XDG_DATA_HOME": str(tmp_path), "HOME": str(tmp_path)}
    with Server(None, env=home, token=None) as server:
        tags = server.http.post("/v1/tags", content=CAT.read_bytes()).json()["tags"]
        token = re.search(r"Admin token for this run: (\w+)", server.log)[1]
        removal = server.http.delete(
            "/v1/admin/classes/1", headers={"Authorization": f"Bearer {token}"}
        )
    assert (tags[0]["label"], removal.json()["release"]) == ("cat", 2)
