"""Videos through `predict` and the Python API, with the real networks."""

import json
import subprocess
from itertools import chain, repeat

import numpy as np
import pytest
import tifffile
from PIL import Image

import everseg
from tests.core.media.test_stacks import GEO, STACK
from tests.core.media.test_tiff import tiff
from tests.support import ASTRONAUT, CAT, eventually
from tests.support.processes import EVERSEG, TOKEN, run, run_json
from tests.support.videos import damage, shown, write_video


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """A cat comes down over the middle, in four frames."""
    cat, frames = Image.open(CAT).resize((210, 140)), []
    for top in range(10, 170, 40):
        frames.append(Image.new("RGB", (256, 280), "grey"))
        frames[-1].paste(cat, (20, top))
    return write_video(tmp_path_factory.mktemp("clip") / "cat.mp4", frames)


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


def test_a_killed_run_and_a_client_find_the_same_track(server, clip, tmp_path):
    options = ["--class=cat", "--detail=low", "--format=jsonl", "--format=overlay", "--format=png"]
    command = ["predict", clip, "--registry", server.registry, "--out", tmp_path, *options]
    with subprocess.Popen([*EVERSEG, *command, "--track"], stdout=subprocess.DEVNULL) as process:
        eventually((tmp_path / "cat.mp4/000001.labels.png").exists, 300)
        process.kill()
    result = run(*command, "--line=0,150,256,150")
    assert "done before" in result.stderr
    assert result.stdout.endswith("1 cat in all\n  line 0 (0,150,256,150): 1 cat down; 0 up\n")
    rows = map(json.loads, (tmp_path / "results.jsonl").read_text().splitlines())
    assert [[one["track"] for one in row["instances"]] for row in rows] == [[1]] * 4
    [track] = json.loads((tmp_path / "tracks.json").read_text())
    assert (track["label"], track["last_seconds"]) == ("cat", 0.3)
    assert [(one["line"], one["direction"]) for one in track["crossings"]] == [(0, 1)]
    red, green, blue = shown(tmp_path / "cat.mp4.overlay.mp4")[1][0][1].getpixel((245, 150))
    assert min(red, green) > blue + 40  # the line

    with everseg.Client(server.url) as client:
        tracking = client.track(clip, lines=[(0, 150, 256, 150)], classes="cat", detail="low")
        assert next(tracking).instances[0].track == 1
        assert [one.model_dump() for one in tracking.tracks] == [track]
        assert tracking.counts == {"cat": 1}
        assert client.tags(tiff(STACK), detail="low").pages == 5


def test_a_coarse_stride_is_not_taken_for_an_empty_video(starter_template, clip):
    options = ["--registry", starter_template, "--class=cat", "--detail=low", "--track"]
    result = run("predict", clip, *options, "--stride=4")
    assert result.stdout.endswith("0 tracked, and 1 untracked sighting\n")
    [warning] = result.stderr.splitlines()
    assert "smaller stride" in warning


def test_six_people_who_come_one_at_a_time_are_six(model, tmp_path):
    """Every other one stops short of the line, and is out of sight for seven seconds."""
    person, frames = Image.open(ASTRONAUT).crop((20, 0, 370, 512)).resize((110, 160)), []
    for number in range(6):
        for left in [-20, 40, 100, *[None] * 7 * (number % 2), 110, 170, 230, 290, None, None]:
            frames.append(Image.new("RGB", (384, 208), "grey"))
            if left is not None:
                frames[-1].paste(person, (left, 24))
    video = write_video(tmp_path / "people.mp4", frames, rate=1)
    tracks = model.track(video, lines=[(200, 208, 200, 0)], classes="person", detail="low").tracks
    assert [[one.direction for one in track.crossings] for track in tracks] == [[1]] * 6


def test_only_a_video_is_tracked(model):
    with pytest.raises(everseg.Error, match="only a video can be tracked"):
        model.track(CAT)


def test_a_video_teaches_without_its_repeats(server, model, tmp_path):
    random = np.random.default_rng(0)
    scenes = [np.asarray(Image.open(photo).resize((160, 120))) for photo in (CAT, ASTRONAUT)]
    frames = [scenes[n // 5 % 2] ^ random.integers(0, 4, (120, 160, 3), "u1") for n in range(15)]
    video, out = write_video(tmp_path / "two.mp4", frames), tmp_path / "picked"
    out.mkdir()
    (out / "two-000000.jpg").write_text("mine")
    picked = model.suggest("cat", video, detail="low", out=out).photos
    names = {one.file: one.written for one in picked}
    assert names == {f"{video}#0": f"{out}/two-000000-2.jpg", f"{video}#5": f"{out}/two-000005.jpg"}
    assert np.abs(np.asarray(Image.open(out / "two-000005.jpg"), int) - scenes[1]).mean() < 8
    assert (out / "two-000000.jpg").read_text() == "mine"

    (tmp_path / "no").mkdir()
    write_video(tmp_path / "no/plain.mp4", [scenes[0] * 0] * 4)
    with everseg.Client(server.url, token=TOKEN) as client:
        given = {"positives": video, "negatives": tmp_path / "no"}
        [learned] = client.wait(client.submit(classes=["scene"], dry_run=True, **given)).classes
    assert (learned.images, learned.negatives) == (2, 1)
