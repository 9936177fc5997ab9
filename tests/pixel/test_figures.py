"""What `learn` and `evaluate` say of a pixel head."""

from functools import partial

import pytest
from PIL import Image

import everseg
from everseg_cascade.routers.prototype import PrototypeRouter
from everseg_core.media.photo import Photo
from everseg_core.options import DEFAULT_PATCHES, SegmentOptions
from everseg_datasets import open_dataset
from everseg_registry.registry import Addition, Registry
from everseg_training.cascades import member_of
from everseg_training.evaluation.scoring import Scorecard, caveats, fill
from everseg_training.feedback.contested import measure_contested
from everseg_training.learners.kind_routing import WholeImageFeatures
from everseg_training.training_set import Recipe, training_set_for
from tests.conftest import copy_registry
from tests.support import ASTRONAUT, CAT
from tests.support.discs import HEIGHT, WIDTH, field, write_coco


def test_the_report_says_what_its_figures_rest_on(discs):
    [learned] = discs.report.classes
    assert (learned.quality.images, learned.quality.masks, learned.quality.negatives) == (3, 3, 0)
    assert any("from 60% of its training" in line for line in learned.advice)


def test_the_router_is_calibrated_on_what_it_gives_when_served(engine, tmp_path):
    """With one example, its lead over other photos is the whole of the calibration."""
    with open_dataset(write_coco(tmp_path / "one", [field(0, 9)]), purpose="train") as dataset:
        examples = training_set_for("disc", dataset, Recipe())
        _, routing = WholeImageFeatures(examples, engine).routings([])
        features = engine.encode(Photo.from_path(examples.photos[0]), DEFAULT_PATCHES)
    [output] = PrototypeRouter.table([routing.router])(features)
    odds = routing.calibration.slope * (output - routing.calibration.centre)
    assert odds == pytest.approx(8 * (1 / 0.6 - 0.45), abs=1e-3)


def test_the_gate_refuses_a_pixel_head_that_was_hardly_trained(discs, tmp_path, monkeypatch):
    monkeypatch.setattr("everseg_training.learners.pixel.steps_for", lambda _: 2)
    registry = Registry.open(copy_registry(discs.registry, folder := tmp_path / "registry"))
    trained = registry.blobs.path(registry.release().find("disc").digest).read_bytes()
    learn = partial(everseg.learn, registry=folder, add=True, head="pixel-only")
    # The trained version's own photos become its kept examples.
    assert learn(discs.registry.parent / "train", replace=True).release
    registry.register([Addition(trained)], replace=True)
    result = learn(write_coco(tmp_path / "more", [field(10, 5)]))
    [learned] = result.classes
    assert result.refused and learned.growth.after.iou < 0.5 < 0.85 < learned.before.iou
    assert learned.growth.after.masks == learned.before.masks >= 2
    assert everseg.open(folder).examples("disc").set_aside == {2: 1}


def test_a_pixel_head_takes_a_patch_heads_pixels_and_learn_says_so(discs, tmp_path, capsys):
    registry = copy_registry(discs.registry, tmp_path / "registry")
    fields = [field(seed, 40) for seed in range(2)]
    for _, numbers in fields:
        numbers[:] = 0
        numbers[:, : WIDTH * 7 // 8] = 1
    dataset = write_coco(tmp_path / "slides", fields)
    labels = dataset / "_annotations.coco.json"
    labels.write_text(labels.read_text().replace('"disc"', '"slide"'))
    options = {"registry": registry, "quick": True, "detail": "low", "dry_run": True}
    [slide] = everseg.learn(dataset, **options).classes
    assert [one.name for one in slide.loses_to] == ["disc"] and not slide.takes_from
    assert slide.loses_to[0].share == pytest.approx(40 * 113 / (WIDTH * HEIGHT), abs=0.03)
    assert "slide will lose pixels to disc" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "layer", "change", "expected"),
    [
        ("dot", "default", 1, (["disc"], [])),
        ("dot", "default", -1, ([], ["disc"])),
        ("dot", "other", 1, ([], [])),
        ("disc", "default", 1, ([], [])),
    ],
    ids=["a surer copy", "a less sure copy", "in another layer", "its own next version"],
)
def test_two_pixel_heads_contest_their_pixels(
    serve, variant, discs, engine, tmp_path, name, layer, change, expected
):
    field(100, 12)[0].save(photo := tmp_path / "photo.png")
    data = variant(name, **{"fine.bias": discs.tensors["head.fine.bias"] + change})
    new = member_of(data, 1 if name == "disc" else 2, engine, layer)
    found = measure_contested(serve(variant()), new, [photo])
    assert tuple([one.name for one in side] for side in found) == expected


def test_evaluate_says_which_images_a_class_did_not_look_at(serve, variant, tmp_path):
    empty, numbers = field(5, 0)
    others = [(Image.open(path).resize((WIDTH, HEIGHT)), numbers) for path in (CAT, ASTRONAUT)]
    folder = write_coco(tmp_path / "val", [field(100, 12), (empty, numbers), *others])
    with open_dataset(folder) as dataset:
        card = Scorecard(serve(variant()), dataset, ["disc"], SegmentOptions(), instances=True)
        fill([card], dataset.samples)
        result = card.summary()
        assert "disc did not look at 2 of the 4 images" in " ".join(caveats(dataset, result))
    score = result.classes["disc"]
    assert (score.unchecked, score.object_precision, score.object_recall) == (2, 100, 100)
