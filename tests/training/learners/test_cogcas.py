import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from everseg_cascade.classes.classfile import ClassFile, write_class
from everseg_cascade.inference import Inference
from everseg_cascade.networks.geometry import Geometry
from everseg_cascade.networks.hardware import Hardware
from everseg_core.media.photo import Photo
from everseg_core.options import Fusion, SegmentOptions
from everseg_datasets import open_dataset
from everseg_registry.loader import Loader
from everseg_registry.registry import Addition, Registry
from everseg_training.creation import create_registry
from everseg_training.evaluation.held_out import score
from everseg_training.features import cached_engine
from everseg_training.learners import cogcas, learner_for
from everseg_training.learners.cogcas.head import focal_and_dice
from everseg_training.learners.cogcas.near_ood import near_ood
from everseg_training.training_set import Positive, Recipe, Target, training_set_for
from tests.support import CAT, ROOT
from tests.support.shapes import scene

PATCHES = 192
OWN = SegmentOptions(fusion=Fusion.NONE)


@pytest.fixture(scope="module")
def training_set(shapes):
    """Six images with a ball, and three without."""
    with open_dataset(shapes) as dataset:
        yield training_set_for("ball", dataset, Recipe(patches=PATCHES))


@pytest.fixture(scope="module")
def ball(training_set, engine):
    learned = learner_for("cogcas", training_set)(training_set, engine)
    return write_class(learned.card, learned.tensors)


def serve(location, engine, *files):
    registry = Registry.open(location)
    return Loader(registry, lambda _: engine).load(
        registry.register([*map(Addition, files)]).release
    )


def ask(cascade, path, options=OWN):
    photo = Photo.from_path(path)
    answer = cascade.segment(Inference(photo, cascade.engine.encode(photo, PATCHES)), options)
    return {segment.label: segment for segment in answer.segments}


def iou(mask, index):
    truth = scene(index)[1] == 1
    return (mask & truth).sum() / (mask | truth).sum()


def test_it_is_served_beside_default_classes_and_never_changes(
    ball, engine, empty_registry, starter_registry, shapes
):
    alone, among = (serve(r, engine, ball) for r in (empty_registry, starter_registry))
    for index in (9, 11):
        path = shapes / f"JPEGImages/{index}.jpg"
        first, second = ask(alone, path)["ball"], ask(among, path)["ball"]
        assert (first.score, first.rle) == (second.score, second.rle)
        for cascade in (alone, among):
            assert iou(ask(cascade, path, SegmentOptions())["ball"].mask, index) > 0.75
    assert "ball" not in ask(among, shapes / "JPEGImages/10.jpg")
    assert ask(among, CAT, SegmentOptions()).keys() == {"cat"}


def test_its_head_loads_only_once_it_is_routed(ball, engine, empty_registry, shapes):
    engine = replace(engine, heads=type(engine.heads)())
    cascade = serve(empty_registry, engine, ball)
    ask(cascade, CAT)
    assert engine.heads.loads == 0
    ask(cascade, shapes / "JPEGImages/9.jpg")
    assert engine.heads.loads == 1


def test_its_card(ball, engine):
    card = ClassFile.from_bytes(ball, engine.network, engine.identity).card
    assert (card.router_kind, card.head_kind, card.threshold) == ("linear", "aspp", 0.5)
    assert (card.images, card.negatives) == (6, 3)
    assert card.pixels == sum((scene(index)[1] == 1).sum() for index in range(9))
    assert card.settings["made_negatives"] >= 3


def test_its_figures_come_from_one_fold_that_a_second_training_holds_out(training_set, engine):
    learned = cogcas.learn(training_set, engine)
    assert 0 < len(learned.held_out) < len(training_set.photos) / 2
    quality = score(learned, training_set, engine).quality()
    assert quality.recall == 1 and quality.iou > 0.7 and not quality.false_alarms


def test_the_same_lesson_gives_the_same_file(ball, training_set, engine):
    torch.manual_seed(123)
    again = cogcas.learn(training_set, engine)
    assert write_class(again.card, again.tensors) == ball


@pytest.mark.parametrize(
    ("learn", "fires"), [(cogcas.learn, False), (cogcas.learn_without_near_ood, True)]
)
def test_from_positives_alone_only_near_ood_teaches_the_router_to_refuse(
    learn, fires, training_set, engine, empty_registry
):
    learned = learn(replace(training_set, negatives=()), engine)
    cascade = serve(empty_registry, engine, write_class(learned.card, learned.tensors))
    [score] = cascade.runner.run(Inference(Photo.from_path(CAT)), PATCHES).scores()
    assert (score > 0.5) == fires
    assert set(learned.held_out) <= set(training_set.masked)


@pytest.mark.parametrize("rows", [slice(None), slice(90, 91)])
def test_one_image_whose_mask_is_everything_or_a_hairline(rows, training_set, engine):
    mask = np.zeros((180, 240), bool)
    mask[rows] = True
    example = Positive(training_set.positives[0].image, lambda: Target(mask, np.zeros_like(mask)))
    learned = cogcas.learn(replace(training_set, positives=[example], negatives=()), engine)
    data = write_class(learned.card, learned.tensors)
    assert ClassFile.from_bytes(data, engine.network, engine.identity).card.images == 1
    assert not learned.held_out


def test_it_learns_on_a_cnn(training_set, shapes, tmp_path):
    photos = ROOT / "training" / "everseg_training" / "networks" / "photos"
    registry = create_registry(tmp_path / "registry", "timm:resnet18", reference=photos)
    engine = cached_engine(registry.backbone(registry.release()), Hardware())
    learned = cogcas.learn(training_set, engine)
    cascade = serve(tmp_path / "registry", engine, write_class(learned.card, learned.tensors))
    assert iou(ask(cascade, shapes / "JPEGImages/9.jpg")["ball"].mask, 9) > 0.6
    assert not ask(cascade, shapes / "JPEGImages/10.jpg")


@pytest.mark.parametrize("seed", range(8))
def test_near_ood_negatives_hold_nothing_of_the_class(seed, tmp_path):
    rng = np.random.default_rng(seed)
    mask = np.zeros((300, 400), bool)
    top, left, height, width = rng.integers([0, 0, 8, 8], [200, 300, 120, 120])
    mask[top : top + height, left : left + width] = True
    pixels = np.where(mask[..., None], (255, 0, 0), (0, 0, 255)).astype(np.uint8)
    Image.fromarray(pixels).save(tmp_path / "red.png")
    example = Positive(tmp_path / "red.png", lambda: Target(mask, np.zeros_like(mask)))
    control, *negatives = near_ood(example, Geometry(14), PATCHES, rng, control=True)
    assert [picture.target for picture in negatives] == [None, None]
    assert max(np.asarray(picture.image)[..., 0].max() for picture in negatives) < 20
    assert np.asarray(control.image)[..., 0][control.target.mask].mean() > 150


def test_the_loss_is_focal_plus_dice_and_skips_the_void():
    logits = torch.tensor([math.log(4), math.log(2 / 3), 50])  # probabilities 0.8, 0.4 and 1
    share, labelled = torch.tensor([1.0, 0, 0]), torch.tensor([1.0, 1, 0])
    focal = -(0.25 * 0.2**2 * math.log(0.8) + 0.75 * 0.4**2 * math.log(0.6)) / 2
    dice = 2 * 0.8 / (0.8 + 0.4 + 1)
    assert focal_and_dice(logits, share, labelled).item() == pytest.approx(focal + 1 - dice, 1e-5)
