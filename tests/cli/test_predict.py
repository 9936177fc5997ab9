import json
import shutil
import signal
import subprocess
from importlib.util import find_spec

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from everseg_core.answers import Segmentation
from everseg_registry.registry import Addition, Registry
from tests.conftest import copy_registry
from tests.support import ASTRONAUT, CAT, eventually, need
from tests.support.classes import renamed
from tests.support.processes import EVERSEG, run, run_json

EVERYTHING = [f"--format={name}" for name in ("png", "overlay", "jsonl", "coco")]


@pytest.fixture(scope="module")
def registry(starter_template, tmp_path_factory):
    folder = copy_registry(starter_template, tmp_path_factory.mktemp("bulk") / "registry")
    Registry.open(folder).register([Addition(renamed("cat", "pet"), layer="kinds")])
    return folder


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    (folder / "more").mkdir()
    shutil.copy(CAT, folder / "a.jpg")
    Image.open(ASTRONAUT).save(folder / "a.png")
    (folder / "broken.jpg").write_bytes(CAT.read_bytes()[:5000])
    shutil.copy(CAT, folder / "more" / "a.jpg")
    return folder


@pytest.fixture(scope="module")
def first(registry, photos, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    return out, run("predict", photos, "--registry", registry, "--out", out, *EVERYTHING, "--json")


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("[!.]*.*")}


def test_a_bad_image_is_reported_and_the_rest_are_answered(first, photos):
    out, result = first
    answers = json.loads(result.stdout)
    assert result.returncode == 1
    assert [a["file"] for a in answers] == [
        f"{photos}/{n}" for n in ("a.jpg", "a.png", "more/a.jpg")
    ]
    assert lines(out / "results.jsonl") == answers
    assert "broken.jpg: the image is damaged" in result.stderr
    [error] = lines(out / "errors.jsonl")
    assert (error["file"], error["code"]) == (f"{photos}/broken.jpg", "unreadable_image")


def test_namesakes_and_layers_get_pictures_of_their_own(first):
    out, result = first
    stems = {"a": {"cat", "pet"}, "a.png": {"person"}, "more/a": {"cat", "pet"}}
    for (stem, labels), fields in zip(stems.items(), json.loads(result.stdout), strict=True):
        del fields["file"]
        answer = Segmentation.model_validate(fields)
        assert {segment.label for segment in answer.segments} >= labels
        for ending, layer in {"labels": "default", "kinds-labels": "kinds"}.items():
            assert np.array_equal(Image.open(out / f"{stem}.{ending}.png"), answer.label_map(layer))
        assert Image.open(out / f"{stem}.overlay.png").size == (answer.width, answer.height)


def test_pycocotools_reads_the_same_masks(first):
    coco = COCO(first[0] / "coco.json")
    assert len(coco.imgs) == 3
    [cat] = coco.loadAnns(coco.getAnnIds(imgIds=1, catIds=coco.getCatIds(["cat"])))
    labels = np.array(Image.open(first[0] / "a.labels.png"))
    assert np.array_equal(coco.annToMask(cat), labels == cat["category_id"])


def test_a_killed_run_goes_on_where_it_was(registry, photos, first, tmp_path):
    arguments = ["predict", photos, "--registry", registry, "--out", tmp_path, *EVERYTHING]
    results = tmp_path / "results.jsonl"
    with subprocess.Popen([*EVERSEG, *arguments], stdout=subprocess.DEVNULL) as process:
        eventually(lambda: results.exists() and results.read_text().count("\n"), 300)
        process.send_signal(signal.SIGKILL)
    written = (tmp_path / "a.labels.png").stat().st_mtime_ns
    (tmp_path / "a.png.overlay.png").unlink(missing_ok=True)
    assert "done before" in run(*arguments).stderr
    assert (tmp_path / "a.labels.png").stat().st_mtime_ns == written
    assert contents(tmp_path) == contents(first[0])


def test_its_own_pictures_are_not_taken_for_photos(registry, tmp_path):
    shutil.copy(CAT, tmp_path)
    for _ in range(2):
        assert len(run_json("predict", tmp_path, "--registry", registry, "--out", tmp_path)) == 1
    names = {path.name for path in contents(tmp_path)}
    assert names == {"cat.jpg", "cat.labels.png", "cat.kinds-labels.png", "cat.overlay.png"}


def test_ray_writes_the_same_files(registry, photos, first, tmp_path):
    need(find_spec("ray"), "ray")
    options = ["--registry", registry, "--out", tmp_path, *EVERYTHING, "--json"]
    result = run("predict", photos, *options, "--ray", "local")
    assert (result.returncode, result.stdout) == (1, first[1].stdout), result.stderr
    assert contents(tmp_path) == contents(first[0])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([CAT, "missing.jpg"], "missing.jpg: no such file"),
        ([__file__], "test_predict.py: not an image"),
        ([CAT, "--format", "coco"], "--format needs --out"),
        ([CAT, "--class", "unicorn"], "no class 'unicorn'"),
    ],
)
def test_a_mistake_exits_2_with_its_cause(registry, arguments, cause):
    result = run("predict", *arguments, "--registry", registry)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr
    assert len(result.stderr.splitlines()) == 1
