"""A class that keeps its examples, and gets better or stays as it was."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import everseg
from everseg._images import to_photo
from everseg_core.masks.rle import Rle
from everseg_datasets import open_dataset
from everseg_registry.blobs import digest_of
from everseg_registry.draft import ClassSettings
from everseg_registry.examples.model import Labels
from everseg_registry.feature_cache import FeatureCache
from everseg_registry.registry import Registry
from everseg_registry.verify import verify
from everseg_training import progress
from tests.support import CAT, eventually, iou
from tests.support.processes import TOKEN, Server, run, run_json
from tests.support.shapes import BALLS, batch, scene
from tests.training.pipeline.conftest import QUICK, live, photos


def decoy(index):
    """A ball of a slightly different red."""
    image, labels = scene(index)
    pixels = np.array(image)
    pixels[(labels == 1) & (pixels[..., 1] < 100)] = (235, 110, 20)
    return Image.fromarray(pixels)


def test_two_who_add_at_once_both_land_and_a_rename_keeps_them(taught, tmp_path):
    assert live(taught).images == 6  # One photo came twice.
    Registry.open(taught).set("ball", ClassSettings(name="sphere"))
    batches = [batch(tmp_path / str(index), [index]) for index in BALLS[6:8]]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(partial(everseg.learn, registry=taught, **QUICK), batches))
    assert all(result.release and result.classes[0].before.iou > 0.5 for result in results)
    listed = run_json("examples", "sphere", "--registry", taught)
    assert (live(taught).images, listed["images"], listed["pending"]) == (8, 8, 0)


def test_a_bad_batch_is_blamed_and_set_aside_unless_forced(taught, tmp_path):
    bad = batch(tmp_path / "bad", BALLS[6:12], shuffled=True)
    command = ("learn", bad, "--add", "--quick", "--detail=low", "--registry", taught)
    result = run(*command, "--json")
    report = json.loads(result.stdout)
    [learned] = report["classes"]
    assert (result.returncode, report["release"], live(taught).images) == (1, None, 6)
    assert learned["growth"]["after"]["iou"] < learned["before"]["iou"]
    assert learned["growth"]["blame"] and set(learned["growth"]["blame"]) <= {
        f"{i}.png" for i in BALLS[6:12]
    }
    model = everseg.open(taught)
    assert (model.examples("ball").images, model.examples("ball").set_aside) == (6, {2: 6})
    assert "--forget --batch 2" in result.stderr

    forced = everseg.learn(classes="ball", registry=taught, force=True, **QUICK)
    assert forced.classes[0].suspects == []  # The batch is blamed, and no earlier photo.
    assert forced.classes[0].growth.worse and live(taught).images == 12
    assert model.examples("ball", forget=True, batch=2).images == 6


def test_a_false_alarm_is_gone_from_the_next_version_and_recall_stays(taught, tmp_path):
    def found(images):
        return [bool(one.segments) for one in everseg.open(taught).segment(images, detail="low")]

    decoys, balls = (
        [decoy(index) for index in (30, 33, 36)],
        [scene(i)[0] for i in (21, 24, 27)],
    )
    assert all(found(decoys + balls))
    answers = {
        "negatives": photos(tmp_path / "no", decoys[:2]),
        "positives": photos(tmp_path / "yes", balls[:1]),
    }
    assert everseg.learn(classes="BALL", registry=taught, **answers, **QUICK).release
    assert everseg.open(taught).classes == ["ball"]
    assert found(decoys[:2] + balls) == [False] * 2 + [True] * 3
    before, after = (
        everseg.open(taught, release=n).tags(decoys[2], classes="ball", detail="low")
        for n in (2, 3)
    )
    assert after.tags[0].confidence < before.tags[0].confidence - 0.05  # one like them
    assert (live(taught).images, live(taught).negatives) == (7, 2)

    picked = everseg.open(taught).suggest(
        "ball", [tmp_path / "no", CAT, photos(tmp_path / "new", decoys[2:3])], top=5, detail="low"
    )
    assert [Path(one.file).parent.name for one in picked.photos] == ["new", "images"]


def test_examples_export_verify_and_go_for_good(taught, tmp_path):
    registry = Registry.open(taught)
    run_json("examples", "ball", "--registry", taught, "--out", tmp_path / "out")
    with open_dataset(tmp_path / "out") as exported:
        masks = {int(s.image.stem): s.read_masks().by_class["ball"] for s in exported.samples}
    assert sorted(masks) == BALLS[:6] and all(
        (m == (scene(i)[1] == 1)).all() for i, m in masks.items()
    )

    shared = (tmp_path / "out/images/0.png").read_bytes()
    registry.examples("other").add(shared, "../0.png")
    cache, lost = FeatureCache(), digest_of(tmp_path / "out/images/2.png")
    cache.put("of a forgotten photo", {"a": np.ones(1)}, lost)
    (damaged := taught / "examples/photos" / lost).unlink()
    damaged.write_bytes(b"rot")
    assert "the example 2.png of 'ball'" in verify(registry).faults[0]

    assert run_json("examples", "ball", "--registry", taught, "--forget")["images"] == 0
    assert [path.name for path in (taught / "examples/photos").iterdir()] == [digest_of(shared)]
    assert not any(
        b"2.png" in path.read_bytes() for path in (taught / "examples/sets").rglob("*.json")
    )
    assert verify(registry).ok and cache.get("of a forgotten photo") is None
    assert everseg.open(taught).segment(scene(9)[0], detail="low").segments


def test_the_way_in_for_a_class_without_examples(taught, tmp_path):
    few = batch(tmp_path / "few", BALLS[:2])
    learn = partial(everseg.learn, few, registry=taught, quick=True, detail="low")
    fewer, unused = learn(replace=True).warnings
    assert "2 against 6" in fewer and "left as they are" in unused
    model = everseg.open(taught)
    model.examples("ball", forget=True)
    with pytest.raises(everseg.Error, match="--add --replace"):
        learn(add=True)
    preview = learn(add=True, replace=True, dry_run=True).classes[0].growth.previews
    assert len(preview) == 2 and preview[0].live and preview[0].next
    assert model.examples("ball").examples == []
    assert learn(add=True, replace=True).release and model.examples("ball").images == 2


def test_labels_made_by_hand_outlast_a_dataset_unless_forced(taught, empty_registry, tmp_path):
    def labels(registry):
        return {o.name: (o.kind, o.labels) for o in everseg.open(registry).examples("ball").current}

    examples, before = Registry.open(taught).examples("ball"), labels(taught)
    mended, marked = examples.read().current[:2]
    for one, rejected in ((mended, None), (marked, Rle.encode(np.mgrid[:180, :240][0] < 2))):
        mask = scene(int(Path(one.name).stem))[1] == 1
        mask[np.nonzero(mask)[0][0]] = False
        made = Labels(objects=(Rle.encode(mask),), rejected=rejected)
        examples.label(one.photo, one.version, "mask", made, correction=bool(rejected))
    by_hand, again = labels(taught), batch(tmp_path / "again", BALLS[:7])
    everseg.open(taught).examples("ball", out=tmp_path / "export")
    everseg.learn(tmp_path / "export", registry=empty_registry, **QUICK)

    [warning] = everseg.learn(again, registry=taught, **QUICK).warnings
    assert all(text in warning for text in (mended.name, marked.name, "were kept"))
    assert labels(taught).items() > by_hand.items()
    everseg.learn(again, registry=empty_registry, **QUICK)
    assert labels(empty_registry)[marked.name] == by_hand[marked.name]

    [warning] = everseg.learn(again, registry=taught, force=True, **QUICK).warnings
    assert "were replaced" in warning and labels(taught).items() > before.items()


def test_a_replaced_class_keeps_its_spelling(taught, tmp_path):
    shouted = batch(tmp_path / "shouted", BALLS[:2], name="BALL")
    everseg.learn(shouted, registry=taught, replace=True, quick=True, detail="low")
    assert (everseg.open(taught).classes, live(taught).images) == (["ball"], 2)


def test_a_pipe_is_told_how_far_a_network_has_trained(monkeypatch, capsys):
    def steps():
        yield
        eventually(lambda: "ball: adapter: step 41 of 60.\n" in capsys.readouterr().err)

    monkeypatch.setattr(progress, "_HEARTBEAT_SECONDS", 0.01)
    with progress.heartbeat("learning"):
        progress.count_steps(steps(), "ball: adapter", 40, 60, lambda share: None)


def test_a_pipe_is_told_that_learning_goes_on(taught, tmp_path, meanwhile, monkeypatch, capsys):
    def slow_stage():
        for _ in progress.track(["one"], "Edges"):
            eventually(
                lambda: re.search(
                    r"Still learning after \d+ s\. Edges 1 of 1\.\n", capsys.readouterr().err
                )
            )

    monkeypatch.setattr(progress, "_HEARTBEAT_SECONDS", 0.01)
    meanwhile(slow_stage)
    assert everseg.learn(batch(tmp_path / "more", BALLS[6:7]), registry=taught, **QUICK).release


def test_through_a_server_a_rejected_region_is_trained_away(taught, tmp_path):
    real, labels = scene(30)
    pair = Image.fromarray(np.hstack([real, decoy(33)]))
    ball, stray = np.hstack([labels == 1, labels < 0]), np.hstack([labels < 0, scene(33)[1] == 1])
    path, query = "/v1/admin/examples", {"class": "ball"}
    with Server(taught) as server, everseg.Client(server.url, token=TOKEN) as client:
        assert (client.segment(pair, detail="low").segments[0].mask & stray).any()
        assert server.http.get(path).status_code == 401
        assert server.admin.post(path, params=query, content=b"text").status_code == 415
        added = server.admin.post(path, params=query, content=to_photo(pair).data).json()

        def label(seen, **labels):
            body = {"kind": "mask", "labels": labels}
            return server.admin.put(
                f"{path}/{added['photo']}", params=query | {"if_version": seen}, json=body
            )

        masks = {
            "objects": [Rle.encode(ball).model_dump()],
            "rejected": Rle.encode(stray).model_dump(),
        }
        assert (
            label(added["version"], objects=[{"size": ball.shape, "counts": "99"}]).status_code
            == 400
        )
        assert label(added["version"], **masks).json()["correction"]
        assert label(added["version"], **masks).json()["code"] == "stale_example"

        more = batch(tmp_path / "more", BALLS[6:7])
        job = client.submit(
            [more], classes="ball", negatives=photos(tmp_path / "no", [scene(1)[0]]), **QUICK
        )
        assert client.wait(job).classes[0].growth.added == 3
        [segment] = client.segment(pair, detail="low").segments
        assert not (segment.mask & stray).any() and iou(segment.mask, ball) > 0.6
        listed = client.examples("ball", out=tmp_path / "out")
        assert (
            listed.images,
            listed.negatives,
            len(list((tmp_path / "out/images").iterdir())),
        ) == (8, 1, 9)
        assert [
            Path(one.file) for one in client.suggest("ball", [more, CAT], detail="low").photos
        ] == [CAT]
        assert client.examples("ball", forget=True).images == 0
