"""The output folder, with a segmenter that finds one square cat in each image."""

import json
import os
import resource
import signal
import sqlite3
from contextlib import closing
from fractions import Fraction

import cv2
import numpy as np
import pytest
import tifffile
import yaml
from PIL import Image

from everseg.bulk.formats import Format
from everseg.bulk.output import pictures_for, write_run
from everseg.bulk.segmenter import BulkResult, BulkSettings
from everseg.bulk.sources import list_sources
from everseg.tracking.lines import Line
from everseg_cascade.networks.hardware import Hardware
from everseg_core.answers import Instances, Segment, Segmentation
from everseg_core.errors import ConflictError, Error
from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Photo
from everseg_core.options import InstanceOptions, SegmentOptions
from everseg_registry.registry import Registry
from tests.core.media.test_photo import PICTURE, PIXELS, exif
from tests.support.videos import moving, shown, write_video


@pytest.fixture
def predict(starter_template, tmp_path):
    newest = Registry.open(starter_template).release()

    def predict(
        path,
        *formats,
        without=(),
        resume=True,
        out=tmp_path / "out",
        lines=None,
        killed_at=-1,
        **options,
    ):
        classes = tuple(entry for entry in newest.classes if entry.name not in without)
        release = newest.model_copy(update={"classes": classes})
        kinds = list(map(Format, formats))
        asked = (SegmentOptions if lines is None else InstanceOptions)(**options)
        job = BulkSettings("", 1, asked, Hardware(), pictures_for(kinds, release), lines)

        def answer(task):
            if task.source.index == killed_at:
                raise KeyboardInterrupt
            try:
                width, height = task.source.photo().size
            except Error as error:
                return BulkResult(task, error=error)
            mask = np.zeros((height, width), bool)
            left = 2 + 2 * (task.source.index or 0)
            mask[2:8, left : left + 6] = True
            found = {"label": "cat", "id": 8, "layer": "default", "score": 1, "confidence": 1}
            cat = Segment(**found, area=36, bbox=(left, 2, 6, 6), rle=Rle.encode(mask))
            size = {"release": 1, "width": width, "height": height}
            whole = Segmentation(**size, routed=[], segments=[cat])
            if lines is not None:
                whole = Instances(**size, counts={}, instances=[dict(cat, polygons=[])])
            pictures = dict.fromkeys(job.pictures_of(task.source), str(options).encode())
            return BulkResult(task, whole.model_dump_json(), pictures)

        sources = list_sources([str(path)])
        run = write_run(sources, lambda t: map(answer, t), job, release, out, kinds, resume=resume)
        return list(run)

    (tmp_path / "photos").mkdir()
    PICTURE.save(tmp_path / "photos/a.jpg")
    return predict


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def put(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize(
    ("name", "format"),
    [("coco.json", "coco"), ("results.jsonl", "jsonl"), ("objects.csv", "csv")]
    + [("errors.jsonl", "png"), ("a.labels.png", "png"), ("images/a.jpg", "yolo")],
)
def test_a_file_that_it_did_not_write_stops_the_run(predict, tmp_path, name, format):
    put(tmp_path / "out" / name)
    for _ in range(2):
        with pytest.raises(ConflictError, match=f"{name} is a file that everseg did not write"):
            predict(tmp_path / "photos", format)
    assert (tmp_path / "out" / name).read_text() == "mine"


@pytest.mark.parametrize(("name", "format"), [("coco.json", "coco"), ("results.jsonl", "jsonl")])
def test_an_edited_listing_stops_the_run_before_any_change(predict, tmp_path, name, format):
    predict(tmp_path / "photos", format, "png")
    put(tmp_path / "out" / name)
    before = files(tmp_path / "out")
    with pytest.raises(ConflictError, match=f"{name} was edited"):
        predict(tmp_path / "photos", format, "png", detail="low")
    assert files(tmp_path / "out") == before


@pytest.mark.parametrize("again", [{}, {"resume": False}, {"detail": "low"}])
def test_corrections_stay(predict, tmp_path, caplog, again):
    predict(tmp_path / "photos", "yolo", "png", "overlay")
    config = (tmp_path / "out/data.yaml").read_text().replace("val: images", "val: ../val")
    edits = {"labels/a.txt": "", "a.labels.png": "painted", "data.yaml": config}
    for name, text in edits.items():
        put(tmp_path / "out" / name, text)
    predict(tmp_path / "photos", "yolo", "png", "overlay", **again)
    assert {name: (tmp_path / "out" / name).read_text() for name in edits} == edits
    assert "a.txt' was edited" in caplog.text
    assert ("low" in (tmp_path / "out/a.overlay.png").read_text()) == ("detail" in again)


def test_indices_keep_their_meaning(predict, tmp_path):
    def meaning(stem):
        names = yaml.safe_load((tmp_path / "out/data.yaml").read_text())["names"]
        return names[int((tmp_path / f"out/labels/{stem}.txt").read_text().split()[0])]

    for stem, without in {"b": ["bird"], "c": ["boat", "bus"], "d": []}.items():
        PICTURE.save(tmp_path / f"{stem}.jpg")
        predict(tmp_path / f"{stem}.jpg", "yolo", without=without)
        if stem == "c":
            (tmp_path / "out/data.yaml").unlink()
    assert [meaning(stem) for stem in "bcd"] == ["cat"] * 3


def test_a_folder_from_before_digests_goes_on_and_loses_nothing(predict, tmp_path):
    predict(tmp_path / "photos", "yolo", "jsonl")
    with closing(sqlite3.connect(tmp_path / "out/.everseg-predict.sqlite")) as ledger:
        ledger.executescript("DROP TABLE files; DROP TABLE unfinished; PRAGMA user_version = 0")
        ledger.executescript("UPDATE images SET version = rtrim(rtrim(version, '0123456789'), '/')")
    put(tmp_path / "out/.everseg-yolo", "")
    put(tmp_path / "out/labels/a.txt", "corrected")
    [outcome] = predict(tmp_path / "photos", "yolo", "jsonl")
    assert outcome.task.known
    assert (tmp_path / "out/labels/a.txt.earlier-1").read_text() == "corrected"


def test_each_yolo_image_looks_as_decoded_and_has_its_label(predict, tmp_path):
    photos = tmp_path / "photos"
    (photos / "day/images").mkdir(parents=True)
    PICTURE.save(photos / "day/images/b.jpg")
    PICTURE.save(photos / "c.gif")
    PICTURE.save(photos / "d.jfif", "JPEG", exif=exif(6))
    PICTURE.convert("RGBA").rotate(30).save(photos / "e.png")
    cv2.imwrite(photos / "f.png", (PIXELS * 12).astype(np.uint16))
    tifffile.imwrite(photos / "g.tif", (PIXELS * 12).astype(np.uint16))
    predict(photos, "yolo")
    copies = {path.stem: path for path in (tmp_path / "out/images").rglob("*.*")}
    for photo in photos.rglob("*.*"):
        copy = copies.pop(photo.stem)
        read = cv2.imread(copy, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)[..., ::-1]
        assert np.abs(read.astype(int) - Photo.from_path(photo).decode()).mean() < 3
        assert copy.suffix in {".jpg", ".png"}
        label = "/labels/".join(str(copy.with_suffix(".txt")).rsplit("/images/", 1))
        assert (tmp_path / label).read_text().startswith("7 ")
    assert not copies


def test_photos_are_labelled_in_place(predict, tmp_path):
    photos = (tmp_path / "photos").rename(tmp_path / "images")
    PICTURE.save(photos / "a.jpg", exif=exif(6))
    PICTURE.save(photos / "b.gif")
    before = files(photos)
    for _ in range(2):
        assert len(predict(photos, "yolo", out=tmp_path)) == 2
    assert files(photos).items() > before.items()


def test_a_shorter_video_takes_the_place_of_the_longer(predict, tmp_path):
    for count in (12, 11):
        predict(write_video(tmp_path / "a.mp4", moving(count)), "jsonl", "coco", "yolo")
    predict(tmp_path / "photos", "jsonl", "coco", "yolo")
    assert [row.get("frame") for row in lines(tmp_path / "out/results.jsonl")] == [None, *range(11)]
    listed = json.loads((tmp_path / "out/coco.json").read_text())["images"][1:]
    assert {tmp_path / "out" / image["file_name"] for image in listed} == set(
        (tmp_path / "out/images/a.mp4").iterdir()
    )


def test_an_earlier_video_keeps_its_tracks_and_its_own_lines(predict, tmp_path):
    for name, line in {"b": Line(10, 0, 10, 48), "a": Line(20, 48, 20, 0)}.items():
        predict(write_video(tmp_path / f"{name}.mp4", moving(14)), "jsonl", lines=(line,))
    tracks = json.loads((tmp_path / "out/tracks.json").read_text())
    crossings = [
        (t["file"][-5], c["seconds"], c["direction"]) for t in tracks for c in t["crossings"]
    ]
    assert crossings == [("a", 0.75, 1), ("b", 0.25, -1)]
    assert [row["instances"][0]["track"] for row in lines(tmp_path / "out/results.jsonl")] == [
        1
    ] * 28


def test_a_video_that_was_cut_off_is_not_listed_until_it_is_finished(predict, tmp_path, caplog):
    video, other = (write_video(tmp_path / f"{name}.mp4", moving(8)) for name in "ab")

    def tracked_after(*videos):
        for one in videos:
            predict(one, "jsonl", lines=())
        tracks = json.loads((tmp_path / "out/tracks.json").read_text())
        assert len(lines(tmp_path / "out/results.jsonl")) == 8 * len(tracks)
        return [track["file"] for track in tracks]

    with pytest.raises(KeyboardInterrupt):
        predict(video, "jsonl", lines=(), killed_at=5)
    assert tracked_after(other) == [str(other)] and "a.mp4' is left out" in caplog.text
    [error] = lines(tmp_path / "out/errors.jsonl")
    assert (error["file"], error["code"]) == (str(video), "file_unfinished")
    assert tracked_after(video, other) == [str(other), str(video)]


def test_a_replaced_photo_loses_its_answer_even_with_the_same_size_and_time(predict, tmp_path):
    PICTURE.save(photo := tmp_path / "b.bmp")
    predict(photo, "csv")
    before = photo.stat()
    PICTURE.rotate(180).save(photo)
    os.utime(photo, ns=(before.st_atime_ns, before.st_mtime_ns))
    predict(tmp_path / "photos", "csv")
    assert "b.bmp" not in (tmp_path / "out/counts.csv").read_text()
    assert [row["code"] for row in lines(tmp_path / "out/errors.jsonl")] == ["file_changed"]
    assert predict(photo, "csv")[0].task.known is None


def test_each_page_is_an_image(predict, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((2, 16, 16), np.uint8))
    predict(tmp_path / "a.tif", "png", "jsonl", "coco", out=tmp_path)
    assert [row["page"] for row in lines(tmp_path / "results.jsonl")] == [0, 1]
    assert (tmp_path / "a.tif.frames/000001.labels.png").exists()
    for image in json.loads((tmp_path / "coco.json").read_text())["images"]:
        assert Image.open(tmp_path / image["file_name"]).size == (16, 16)


def test_the_overlay_has_the_video_s_times_and_shape(predict, tmp_path):
    times = [0, 200, 250, 1700]
    wide = {"sample_aspect_ratio": Fraction(4, 3)}
    predict(write_video(tmp_path / "a.mp4", moving(4), times=times, **wide), "overlay")
    codec, frames = shown(tmp_path / "out/a.mp4.overlay.mp4")
    assert (codec, [round(1000 * time) for time, _ in frames]) == ("vp9", times)
    assert frames[0][1].size == (85, 48)
    assert np.abs(np.asarray(frames[0][1], int)[-4:, -20:] - 60).max() <= 4


def test_a_full_disk_leaves_no_broken_overlay(predict, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (12, 360, 480, 3), np.uint8)
    video = write_video(tmp_path / "a.mkv", noise, "ffv1")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (800_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            predict(video, "overlay")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert [path.name for path in (tmp_path / "out").iterdir()] == [".everseg-predict.sqlite"]
    predict(video, "overlay")
    assert len(shown(tmp_path / "out/a.mkv.overlay.mp4")[1]) == 12
