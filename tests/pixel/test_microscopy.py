"""A microscope's and a map's files, through every way in, with a class that was really learned."""

import csv
import json

import httpx
import numpy as np
import pytest
import tifffile

import everseg
from everseg_core.media.photo import Photo
from everseg_registry.registry import Registry
from tests.conftest import copy_registry
from tests.core.media.test_stacks import GEO
from tests.core.media.test_tiff import BANDS, tiff
from tests.datasets.building import write
from tests.support.discs import field
from tests.support.processes import TOKEN, Server, run, run_json
from tests.support.videos import shown

NAMES = ["DAPI", "=GFP", "c", "d"]


def grey(seed, count):
    return np.asarray(field(seed, count)[0])[..., 0]


def well(*counts, seed=0, **metadata):
    """An OME-TIFF with so many discs in each channel."""
    values = np.stack([grey(seed + 10 * n, count) for n, count in enumerate(counts)])
    metadata |= {"axes": "CYX", "Channel": {"Name": NAMES[: len(counts)]}}
    return tiff(values, ome=True, photometric="minisblack", metadata=metadata)


def table(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


@pytest.fixture(scope="module")
def model(discs):
    return everseg.open(discs.registry)


@pytest.fixture(scope="module")
def served(discs, tmp_path_factory):
    with Server(copy_registry(discs.registry, tmp_path_factory.mktemp("cells") / "r")) as server:
        yield server


def test_channels_and_units_are_the_same_in_python_and_through_a_server(model, served):
    data = well(3, 7, 0, 0, PhysicalSizeX=0.5, PhysicalSizeY=0.5)
    with everseg.Client(served.url) as client:
        for one in (model, client):
            assert one.instances(data, channels=1).counts == {"disc": 3}
            answer = one.instances(data, channels="=gfp", measure=True)
            assert (answer.counts, answer.unit, answer.pixel_size) == ({"disc": 7}, "µm", 0.5)
            first = answer.instances[0]
            assert first.measures.area == first.area / 4 and len(first.measures.intensity_mean) == 4
            assert one.segment(data, channels=2, pixel_size=2).unit is None
            assert [channel.name for channel in one.inspect(data).channels] == NAMES
            with pytest.raises(everseg.Error, match=r"1 \(DAPI\)") as refusal:
                one.tags(data)
            assert refusal.value.code == "too_many_channels"


@pytest.mark.parametrize(("value_range", "count"), [((0, 4080), 4), ((0, 400_000), 0)])
def test_a_range_is_the_same_by_every_way_in(discs, model, served, tmp_path, value_range, count):
    (file := tmp_path / "a.tif").write_bytes(tiff(grey(1, 4) * np.uint16(16)))
    text = "{},{}".format(*value_range)
    with everseg.Client(served.url) as client:
        answers = [one.instances(file, value_range=value_range) for one in (model, client)]
    [printed] = run_json(
        "predict", file, "--registry", discs.registry, "--instances", "--value-range", text
    )
    url = f"{served.url}/v1/instances?value_range={text}"
    sent = httpx.post(url, content=file.read_bytes(), timeout=60).json()
    found = [*(one.instances for one in answers), printed["instances"], sent["instances"]]
    assert [len(one) for one in found] == [count] * 4


@pytest.mark.parametrize(
    "route",
    ["/v1/tags?", "/v1/suggest?class=disc&", "/v1/inspect?format=jpeg&", "/hf/image-segmentation?"],
)
def test_every_route_takes_channels(served, route):
    asked = ["", "channels=9", "channels=DAPI,2&value_range=0,99"]
    codes = [
        httpx.post(served.url + route + q, content=well(1, 1, 0, 0), timeout=60) for q in asked
    ]
    assert [one.status_code for one in codes] == [422, 422, 200]


def test_an_uploaded_example_keeps_its_channels(served):
    headers, data = {"Authorization": f"Bearer {TOKEN}"}, well(3, 7, 0, 0)
    with httpx.Client(base_url=f"{served.url}/v1/admin", headers=headers, timeout=60) as http:
        assert http.post("/examples?class=new", content=data).status_code == 422
        for number in (2, 1):
            kept = http.post(f"/examples?class=new&channels={number}", content=data).json()
            path = f"/examples/{kept['photo']}"
            assert http.get(f"{path}?class=new").json()["info"]["shown"] == [number]
            photo = Photo.from_bytes(http.get(f"{path}/image?class=new").content)
            assert photo.data == data
            assert np.array_equal(
                photo.decode().convert("L"), grey(10 * number - 10, 4 * number - 1)
            )


@pytest.mark.parametrize(
    ("data", "numbers"),
    [(well(1, 1), [1]), (tiff(np.zeros((9, 9, 6), "u2"), **BANDS), [1, 2, 3])],
    ids=["planes", "bands"],
)
def test_an_example_from_before_channels_is_read_as_it_was(empty_registry, data, numbers):
    examples = Registry.open(empty_registry).examples("old")
    photo = Photo.from_bytes(examples.store.photo(examples.add(data, "a.tif")))
    assert [channel.number for channel in photo.channels] == numbers


def test_a_class_knows_its_channels_and_says_when_it_is_asked_about_others(
    empty_registry, tmp_path
):
    files = {f"images/{n}.ome.tif": well(2, 9, seed=n) for n in range(3)}
    files |= {f"masks/{n}.png": field(n + 10, 9)[1] > 0 for n in range(3)}
    data, own = write(tmp_path / "data", files), {"spot": [{"number": 2, "name": "=GFP"}]}
    given = {"classes": "spot", "registry": empty_registry, "quick": True, "add": True}
    everseg.learn(data, channels=2, **given)
    everseg.learn(**given)  # Its kept examples remember.
    model, photo = everseg.open(empty_registry), data / "images/0.ome.tif"
    assert model.tags(photo, channels=2).other_channels == {}
    assert model.segment(grey(0, 3)).other_channels == {}
    assert model.tags(photo, channels=1).model_dump()["other_channels"] == own
    assert "give --channels =GFP" in run("predict", photo, "--registry", empty_registry).stderr
    scored = run("evaluate", data, "--class=spot", "--registry", empty_registry, "--channels=1")
    assert "in 3 of the images, 'spot' was asked about other channels" in scored.stderr
    photo.unlink()
    (data / "masks/0.png").unlink()
    [*_, warning] = everseg.learn(data, channels=1, dry_run=True, **given).warnings
    assert "1 of its photos show 2 (=GFP)" in warning


def test_an_empty_deep_field_is_looked_at_and_counts_0(empty_registry, tmp_path, monkeypatch):
    def deep(seed, count, offset=200):
        discs = field(seed, count)[1] > 0
        return tiff(np.random.default_rng(seed).normal(offset + 900 * discs, 10).astype("u2"))

    files = {f"images/{n}.tif": deep(n, 12) for n in range(3)}
    files |= {f"masks/{n}.png": field(n, 12)[1] > 0 for n in range(3)}
    monkeypatch.setattr("everseg_training.learners.pixel.steps_for", lambda _: 100)
    everseg.learn(
        write(tmp_path / "data", files), classes="spot", head="pixel-only", registry=empty_registry
    )
    model = everseg.open(empty_registry)
    for count, offset in [(0, 200), (0, 900), (5, 900)]:
        answer = model.instances(deep(9, count, offset))
        assert (len(answer.instances), answer.unchecked) == (count, [])


def test_the_tables_of_a_hyperstack(discs, tmp_path):
    values = np.array([[grey(t, 2 + t), grey(9, 0)] for t in range(2)])
    values[1, 0] = np.roll(values[1, 0], -np.nonzero(field(1, 3)[1])[1].min() - 3, 1)
    metadata = {"axes": "TCYX", "unit": "um"}
    tifffile.imwrite(
        file := tmp_path / "a.tif", values, imagej=True, resolution=(2, 2), metadata=metadata
    )
    options = [
        "--instances",
        "--measure",
        "--channels=1",
        "--format=csv",
        "--out",
        tmp_path / "out",
    ]
    run_json("predict", file, "--registry", discs.registry, *options)
    counts, objects = (table(tmp_path / "out" / name) for name in ("counts.csv", "objects.csv"))
    assert [(row["page"], row["unit"]) for row in counts] == [("0", "µm"), ("1", "µm")]
    assert {row["page"] for row in objects if row["on_border"] == "true"} == {"1"}
    assert all(float(row["area"]) == int(row["area_pixels"]) / 4 for row in objects)
    info = run_json("inspect", file)
    assert (info["pages"], len(info["channels"]), info["unit"]) == (2, 2, "µm")


@pytest.mark.parametrize("is_map", [True, False])
def test_nothing_is_found_where_there_is_no_data(model, is_map):
    (image, numbers), margin = field(3, 12), np.tile(np.arange(256) >= 224, (192, 1))
    values = np.dstack([image, 255 * ~margin]).astype(np.uint8)
    data = tiff(values, photometric="rgb", extratags=GEO) if is_map else values
    assert model.instances(data, threshold=0).counts == {
        "disc": len(np.unique(numbers[~margin])) - 1
    }
    assert not model.segment(data, threshold=0).segments[0].mask[margin].any()


def test_a_time_lapse_is_tracked_like_a_video(discs, model, tmp_path):
    first, times = grey(2, 3), {"axes": "TYX", "finterval": 600}
    pages = np.stack([np.roll(first, n, 1) for n in range(5)])
    tifffile.imwrite(file := tmp_path / "a.tif", pages, imagej=True, metadata=times)
    out = tmp_path / "out"
    run_json("predict", tmp_path, "--registry", discs.registry, "--track", "--out", out)
    tracks = json.loads((out / "tracks.json").read_text())
    assert [track["last_seconds"] for track in tracks] == [2400] * 3
    assert [time for time, _ in shown(out / "a.tif.overlay.mp4")[1]] == [0, 0.2, 0.4, 0.6, 0.8]
    video = (out / "a.tif.overlay.mp4").read_bytes()
    assert video.index(b"moov") < video.index(b"mdat")
    assert model.track(file, stride=2).counts == {"disc": 3}
    tifffile.imwrite(file, np.stack([pages] * 2), imagej=True, metadata={"axes": "TZYX"})
    with pytest.raises(everseg.Error, match="only time can be tracked"):
        list(model.track(file))
