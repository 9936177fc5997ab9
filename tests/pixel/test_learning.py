import runpy
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import everseg
from everseg_cascade.classes.classfile import write_class
from everseg_cascade.heads.pixel import PixelHead
from everseg_cascade.networks.hardware import Device
from everseg_cascade.networks.torch_runtime.accelerator import open_accelerator
from everseg_cascade.networks.unet import GRAPH
from everseg_cascade.networks.unet_runtime import open_unet
from everseg_datasets import open_dataset
from everseg_training.learners import choice, pixel
from everseg_training.learners.pixel.crops import Cropper
from everseg_training.learners.pixel.network import UNet
from everseg_training.learners.pixel.split import Split
from everseg_training.learners.pixel.training import PixelTrainer
from everseg_training.learners.pixel.views import Viewer
from everseg_training.learners.shapes import measure_shapes
from everseg_training.training_set import Recipe, training_set_for
from tests.support import ASTRONAUT, CAT, ROOT
from tests.support.discs import HEIGHT, WIDTH, field, write_coco


@pytest.fixture
def examples_of(tmp_path):
    with ExitStack() as stack:

        def examples_of(fields, **recipe):
            folder = write_coco(tmp_path / str(len(list(tmp_path.iterdir()))), fields)
            dataset = stack.enter_context(open_dataset(folder, purpose="train"))
            return training_set_for("disc", dataset, Recipe(**recipe))

        yield examples_of


def views_of(examples, engine):
    zoom = measure_shapes(examples).zoom
    return Viewer(examples, Split(examples), engine, zoom, True, False).views()


def test_small_things_get_a_pixel_head_and_the_report_says_why(discs):
    assert (discs.card.head_kind, discs.card.format) == ("pixel", 4)
    chosen = {name: discs.card.settings[name] for name in ("head", "zoom", "tokens", "objects")}
    assert chosen == {"head": "auto", "zoom": 1.414, "tokens": False, "objects": "centres"}
    assert discs.card.quality.iou > 0.85
    assert "It has a pixel head at zoom 1.41: its objects" in discs.report.model_dump_json()


def test_large_things_never_wait_for_one(shapes, engine, monkeypatch):
    monkeypatch.setattr(pixel, "PixelFit", None)
    monkeypatch.setattr(choice.default, "learn", lambda *_: choice.FitResult(None, {}))
    with open_dataset(shapes, purpose="train") as dataset:
        [why] = choice.learn(training_set_for("ball", dataset, Recipe()), engine).remarks
    assert why == "It has a patch head: these objects are large."


def test_quick_stays_closed_form_and_points_to_a_pixel_head(examples_of, engine):
    learned = choice.learn(examples_of([field(0, 5)], quick=True, detail="low"), engine)
    assert learned.card.head_kind == "ridge"
    assert "A pixel head would probably do better" in learned.remarks[0]


def test_quick_cannot_go_with_a_pixel_head(tmp_path, empty_registry):
    dataset = write_coco(tmp_path / "train", [field(0, 5)])
    with pytest.raises(everseg.Error, match="--quick"):
        everseg.learn(dataset, registry=empty_registry, quick=True, head="pixel")


def test_the_bytes_do_not_depend_on_the_cores_and_few_photos_hold_out_strips(
    examples_of, engine, monkeypatch
):
    monkeypatch.setattr(pixel, "steps_for", lambda _: 20)
    shares, files = [], []
    examples = replace(examples_of([field(0, 9)], head="pixel"), progress=shares.append)
    for threads in (4, torch.get_num_threads()):
        torch.set_num_threads(threads)
        learned = choice.learn(examples, engine)
        files.append(write_class(learned.card, learned.tensors))
    assert files[0] == files[1]
    assert shares and PixelHead.load(learned.tensors, engine.network).has_tokens
    [photo] = learned.held_out
    mask, unseen = examples.masked[photo]().mask, learned.without(photo).unseen
    assert 0.25 < mask[unseen].sum() / mask.sum() < 0.4


def test_what_is_held_out_is_not_trained_on_at_first(examples_of, engine):
    examples = examples_of([field(seed, 5) for seed in range(8)])
    split, views = Split(examples), views_of(examples, engine)
    assert len(split.held_out) == 4
    assert {view.photo for view in views if view.unseen.all()} == set(split.held_out)
    [strips] = views_of(examples_of([field(0, 9)]), engine)
    seen = strips.only(~strips.unseen)
    assert strips.cells()[0][strips.unseen].any() and not seen.cells()[1][strips.unseen].any()


def test_a_labelled_corner_teaches_as_that_corner_would(examples_of, engine):
    image, numbers = field(0, 600, 4 * WIDTH, 4 * HEIGHT)
    labelled = np.full_like(numbers, -1)
    labelled[:HEIGHT, :WIDTH] = corner = numbers[:HEIGHT, :WIDTH]
    part, cropped = (
        examples_of([(image, labelled)]),
        examples_of([(image.crop((0, 0, WIDTH, HEIGHT)), corner)]),
    )
    # Two measures are in patches, which span the whole photo whatever part is labelled.
    assert replace(measure_shapes(part), in_patches=0, touching=0) == replace(
        measure_shapes(cropped), in_patches=0, touching=0
    )
    [ours], [theirs] = views_of(part, engine), views_of(cropped, engine)
    sums = [view.labels.sum((0, 1)) for view in (ours, theirs)]
    assert sums[0] == pytest.approx(sums[1], rel=0.03)


def test_in_every_crop_the_way_leads_inward(examples_of, engine):
    cropper = Cropper(views_of(examples_of([field(0, 40)]), engine), {})
    for seed in range(4):
        for depth, *way, weight in np.moveaxis(
            cropper.batch(np.random.default_rng(seed), 0).flows, 3, 1
        ):
            agreement = (np.gradient(depth) * np.array(way)).sum(0)[weight > 0]
            assert (agreement > 0).mean() > 0.9


@pytest.mark.parametrize("runtime", ["onnx", "torch"])
def test_the_served_graph_is_the_trained_network(runtime):
    assert (
        runpy.run_path(ROOT / "tools/unet_graph.py")["build"]().SerializeToString()
        == GRAPH.read_bytes()
    )
    rng = np.random.default_rng(0)
    network = UNet(torch.full((4, 1, 1), 9.0), torch.full((4, 1, 1), 30.0), 768, rng)
    pixels = np.array(field(0, 9)[0].resize((96, 64), Image.Resampling.BOX))
    tokens = rng.normal(0, 1, (4, 6, 768)).astype(np.float32)
    colour, torch_tokens = (
        torch.tensor(one[None]).float().permute(0, 3, 1, 2) for one in (pixels, tokens)
    )
    with torch.no_grad():
        for _ in range(30):  # so that the batch norms have something to fold in
            network(network.normalised(colour), torch_tokens)
        expected = network.eval()(network.normalised(colour), torch_tokens)
    head = PixelHead(network.weights(), *[None] * 6)
    run_unet = open_unet(runtime, Device.CPU)
    found = run_unet(head.unet_weights, pixels, head.embed(tokens).transpose(2, 0, 1).copy())
    for ours, theirs in zip(found, expected, strict=True):
        assert np.abs(ours - theirs[0].numpy()).max() < 1e-3 < np.std(ours)


def test_thin_things_in_everyday_photos_keep_a_patch_head(examples_of, engine, monkeypatch):
    monkeypatch.setattr(pixel, "PixelFit", None)
    monkeypatch.setattr(choice.default, "learn", lambda *_: choice.FitResult(None, {}))
    numbers = field(0, 9)[1]
    photos = [Image.open(path).convert("RGB").resize((WIDTH, HEIGHT)) for path in (CAT, ASTRONAUT)]
    [why] = choice.learn(examples_of([(one, numbers) for one in photos]), engine).remarks
    assert why.endswith("needs photos of one kind, and these vary.")
    [why] = choice.learn(examples_of([field(0, 2)]), engine).remarks
    assert "one photo cannot show" in why


def test_the_step_that_a_gpu_captures_trains_as_a_cpus_does(examples_of, engine):
    """Through the accelerator's thread and buffers, here on the CPU."""
    views, weights = views_of(examples_of([field(0, 40)]), engine), []
    for accelerator in (None, open_accelerator(Device.CPU)):
        trainer = PixelTrainer(views, 4, 0, Device.CPU)
        trainer._gpu, before = accelerator, trainer.average.weights()["fine.weight"]
        assert len(list(trainer.train(views, 1, 0))) == 4
        weights.append(trainer.average.weights()["fine.weight"] - before)
    assert np.abs(weights[0] - weights[1]).max() < 0.05 * np.abs(weights[0]).max() > 0


def test_the_report_gives_the_count_error(discs):
    assert discs.card.quality.count_error < 0.1 and discs.card.quality.counted == 3


@pytest.mark.parametrize(("pitch", "reason"), [(56, "many of its objects touch"), (120, None)])
def test_large_things_are_tried_with_a_pixel_head_if_many_touch(examples_of, pitch, reason):
    y, x = np.mgrid[:300, :400]
    numbers = np.zeros_like(y)
    for number, (row, column) in enumerate(np.ndindex(2, 3), 1):
        numbers[np.hypot(y - 60 - pitch * row, x - 60 - pitch * column) < 29] = number
    image = Image.fromarray((numbers > 0).astype(np.uint8) * 200).convert("RGB")
    shapes = measure_shapes(examples_of([(image, numbers)]))
    assert choice.reason_for_pixels(shapes) == reason
