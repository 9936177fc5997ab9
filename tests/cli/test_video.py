"""Videos through `predict` and the Python API, with the real networks."""

import json
from itertools import chain, repeat

import numpy as np
import pytest
import tifffile
from PIL import Image

import everseg
from tests.cascade.images.test_stacks import GEO
from tests.support import ASTRONAUT, CAT
from tests.support.processes import run, run_json
from tests.support.videos import damage, shown, write_video


@pytest.fixture(scope="module")
def model(starter_template):
    return everseg.open(starter_template)


def test_a_video_gets_an_answer_a_frame_and_an_overlay(starter_template, model, tmp_path, caplog):
    frames = [Image.open(photo).resize((320, 240)) for photo in [CAT] * 3 + [ASTRONAUT] * 4]
    video = damage(write_video(tmp_path / "clip.mp4", frames, gop_size=1), 4)
    options = ("--registry", starter_template, "--detail=low", "--stride=2", "--json")
    result = run("predict", video, *options, "--out", tmp_path)
    seen = [
        (a["frame"], a["seconds"], a["segments"][0]["label"]) for a in json.loads(result.stdout)
    ]
    assert seen == [(0, 0, "cat"), (2, 0.2, "cat"), (6, 0.6, "person")]
    assert result.returncode == 1 and "clip.mp4#4: the frame at 0.400 seconds" in result.stderr
    assert [time for time, _ in shown(tmp_path / "clip.mp4.overlay.mp4")[1]] == [0, 0.2, 0.6]

    assert [one.frame for one in model.tags(video, detail="low")] == [0, 1, 2, 3, 5, 6]
    assert "clip.mp4#4" in caplog.text
    stream = model.tags(chain([video], repeat(None)), detail="low")
    assert next(stream).file == f"{video}#0"  # It is lazy, or the endless rest would fail it.


def test_pages_are_answered_and_a_geotiff_keeps_its_place(starter_template, model, tmp_path):
    cat, astronaut = (np.asarray(Image.open(p).resize((320, 240))) for p in (CAT, ASTRONAUT))
    tifffile.imwrite(tmp_path / "stack.tif", [cat, astronaut], photometric="rgb")
    tifffile.imwrite(tmp_path / "map.tif", cat, extratags=GEO)
    out = tmp_path / "out"
    answers = run_json("predict", tmp_path, "--registry", starter_template, "--out", out)
    found = [(one["page"], one["segments"][0]["label"]) for one in answers]
    assert found == [(0, "cat"), (0, "cat"), (1, "person")]
    with tifffile.TiffFile(out / "map.labels.tif") as file:
        assert file.geotiff_metadata["ModelTiepoint"][3:5] == [500_000, 4_000_000]
        assert np.array_equal(file.asarray(), Image.open(out / "map.labels.png"))
    assert [one.page for one in model.tags([tmp_path / "stack.tif"], detail="low")] == [0, 1]
