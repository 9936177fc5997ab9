import pytest
from PIL import Image

from tests.support.processes import run, run_json
from tests.support.shapes import scene

COMMAND = ("benchmark", "segmentation")
TABLE = """Idx\tRatio\tTrain\tVal\tName
1\t0.8\t4\t2\twall
2\t0.1\t3\t1\tball, globe
3\t0.1\t2\t2\tcrate
"""


@pytest.fixture
def ade20k(tmp_path):
    """Its layout: every pixel has a class, and 0 is void."""
    (tmp_path / "ade").mkdir()
    (tmp_path / "ade/objectInfo150.txt").write_text(TABLE)
    for split, indices in {"training": range(4), "validation": (10, 11)}.items():
        for kind in ("images", "annotations"):
            (tmp_path / "ade" / kind / split).mkdir(parents=True)
        for index in indices:
            image, labels = scene(index)
            labels += 1
            labels[:4] = 0
            image.save(tmp_path / f"ade/images/{split}/{index}.jpg", quality=92)
            Image.fromarray(labels).save(tmp_path / f"ade/annotations/{split}/{index}.png")
    return tmp_path / "ade"


def test_it_runs_on_ade20k_and_draws_the_curve(ade20k, tmp_path):
    options = ["--protocol", "2-1", "--method", "cogcas", "--work", tmp_path / "work"]
    result = run_json(*COMMAND, ade20k, *options, "--curve", tmp_path / "new/curve.png")
    assert [step["learned"] for step in result["steps"]] == [["wall", "ball"], ["crate"]]
    assert (result["method"], result["fusion"]) == ("cogcas", "distributed")
    assert (result["setting"], result["validation_images"]) == ("overlap", 2)
    assert result["miou"] == result["steps"][-1]["miou"]
    assert min(result["steps"][-1]["ious"].values()) > 75
    with Image.open(tmp_path / "new/curve.png") as curve:
        assert curve.format == "PNG"


def test_the_default_method_as_a_table(ade20k, tmp_path):
    options = ["--protocol", "1-1", "--class", "Crate", "--disjoint", "--work", tmp_path / "work"]
    done = run(*COMMAND, ade20k, *options)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("ade 1-1, disjoint, dinov2-small; 2 validation images.")
    method, _, _, miou, *_ = done.stdout.splitlines()[-1].split()
    assert method == "default"
    assert float(miou) > 60


def test_a_curve_that_cannot_be_drawn_is_refused_before_any_work(shapes, tmp_path):
    options = ["--protocol", "1-1", "--work", tmp_path / "work", "--curve", tmp_path / "curve.txt"]
    done = run(*COMMAND, shapes, *options)
    assert (done.returncode, "curve.txt" in done.stderr) == (2, True)
    assert not (tmp_path / "work").exists()
