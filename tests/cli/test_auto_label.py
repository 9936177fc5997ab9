"""What `predict` writes for other tools."""

import csv
import json
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO
from skimage.measure import regionprops_table

from everseg_core.answers import Instances
from everseg_datasets import open_dataset
from everseg_registry.draft import ClassSettings
from everseg_registry.registry import Registry
from tests.support import ASTRONAUT, CAT, iou
from tests.support.processes import run


@pytest.fixture(scope="module")
def labelled(starter_template, tmp_path_factory):
    """A run from relative paths, in every format."""
    folder = tmp_path_factory.mktemp("auto-label")
    (folder / "photos").mkdir()
    shutil.copy(CAT, folder / "photos/=cat.jpg")
    shutil.copy(ASTRONAUT, folder / "photos")
    formats = [f"--format={name}" for name in ("coco", "yolo", "csv", "cutout", "jsonl")]
    with chdir(folder / "photos"):
        result = run(
            "predict",
            ".",
            "--registry",
            starter_template,
            "--out",
            "../out",
            "--instances",
            *formats,
        )
    assert "=cat.jpg: 1 cat" in result.stdout, result.stderr
    lines = (folder / "out/results.jsonl").read_text().splitlines()
    return folder / "out", {
        json.loads(line)["file"]: Instances.model_validate_json(line) for line in lines
    }


def test_coco_and_yolo_hold_each_object_and_read_back(labelled):
    out, answers = labelled
    index = COCO(out / "coco.json")
    for image in index.imgs.values():
        assert (out / image["file_name"]).exists()
        expected = answers[Path(image["file_name"]).name].instances
        for annotation, one in zip(index.imgToAnns[image["id"]], expected, strict=True):
            assert iou(index.annToMask(annotation) > 0, one.mask) > 0.97
    for file in ("coco.json", "data.yaml"):
        with open_dataset(out / file) as dataset:
            assert len(dataset.samples) == 2
            for sample in dataset.samples:
                for read, one in zip(
                    sample.read_instances(), answers[sample.image.name].instances, strict=True
                ):
                    assert read.label == one.label and iou(read.mask.decode(), one.mask) > 0.97


def test_the_table_is_inert_and_cutouts_are_transparent(labelled):
    out, answers = labelled
    [cat, *_] = answers["=cat.jpg"].instances
    [row, *_] = csv.DictReader((out / "objects.csv").read_text("utf-8-sig").splitlines())
    assert (row["file"], row["label"], int(row["area"])) == ("'=cat.jpg", "cat", cat.area)
    alone = Image.open(out / "=cat.cutouts/1-cat.png")
    assert alone.size == cat.bbox[2:] and (np.asarray(alone)[..., 3] > 0).sum() == cat.area
    assert Image.open(out / "=cat.cutout.png").size == Image.open(CAT).size


def test_objects_are_numbered_measured_and_counted_and_a_limit_is_said(starter_template, tmp_path):
    twins = Image.fromarray(np.hstack([Image.open(CAT)] * 2))
    twins.save(tmp_path / "twins.png")
    Image.new("L", (60, 40)).save(tmp_path / "blank.png")

    def predict(*more):
        formats = ("--format=objects", "--format=csv", "--class=cat", "--class=bus")
        result = run(
            "predict", tmp_path, "--registry", starter_template, "--out", out, *formats, *more
        )
        tables = [(out / f"{name}.csv").read_text("utf-8-sig") for name in ("objects", "counts")]
        return result.stderr, *(list(csv.DictReader(text.splitlines())) for text in tables)

    out = tmp_path / "out"
    warnings, objects, counts = predict("--pixel-size=0.5")
    assert "truncated" not in warnings
    assert {(Path(row["file"]).stem, row["label"]): row["count"] for row in counts} == {
        ("blank", "bus"): "0",
        ("blank", "cat"): "0",
        ("twins", "bus"): "0",
        ("twins", "cat"): "2",
    }
    assert sum(float(row["area"]) for row in counts) == sum(float(row["area"]) for row in objects)
    numbers = np.asarray(Image.open(out / "twins.objects.png"))
    assert numbers.dtype == np.uint16 and [row["object"] for row in objects] == ["1", "2"]
    # The smaller object is whole in the map, even where the two overlap.
    row = min(objects, key=lambda row: float(row["area"]))
    shared = ["area", "centroid", "perimeter", "axis_major_length", "intensity_mean"]
    theirs = regionprops_table(numbers, np.asarray(twins), shared, spacing=(0.5, 0.5))
    for name, values in theirs.items():
        assert float(row[name]) == pytest.approx(values[int(row["object"]) - 1]), name

    warnings, objects, counts = predict("--max-objects=1")
    assert "twins.png: truncated: cat met a limit" in warnings and "perimeter" not in objects[0]
    assert [(row["count"], row["label"]) for row in counts if row["truncated"] == "true"] == [
        ("1", "cat")
    ]


@pytest.mark.on_demand
def test_ultralytics_loads_the_yolo_labels(labelled, monkeypatch, tmp_path):
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    from ultralytics.data.dataset import YOLODataset

    out, answers = labelled
    data = yaml.safe_load((out / "data.yaml").read_text()) | {"channels": 3}
    for labels in YOLODataset(str(out / "images"), data=data, task="segment", augment=False).labels:
        expected = answers[Path(labels["im_file"]).name].instances
        assert [data["names"][int(index)] for index in labels["cls"].ravel()] == [
            one.label for one in expected
        ]
        assert len(labels["segments"]) == len(expected)


def test_nothing_in_the_output_folder_is_lost_unawares(starter_registry, tmp_path):
    out, long = tmp_path / "out", tmp_path / ("猫" * 48 + ".jpg")
    shutil.copy(CAT, long)
    Registry.open(starter_registry).set("cat", ClassSettings(layer="層" * 200))
    options = (
        "--registry",
        starter_registry,
        "--out",
        out,
        "--format=jsonl",
        "--format=coco",
        "--format=png",
    )
    for photo in (long, ASTRONAUT):
        assert run("predict", photo, *options).returncode == 0
    both = (out / "results.jsonl").read_text()
    assert len(both.splitlines()) == len(json.loads((out / "coco.json").read_text())["images"]) == 2
    assert "earlier-1" in run("predict", long, *options, "--detail=low").stderr
    assert (out / "results.jsonl.earlier-1").read_text() == both
    (out / "data.yaml").write_text("names: [mine]")
    assert "did not write" in run("predict", long, *options, "--format=yolo").stderr
