"""The device's answers are the host's, within the GPU's tolerance."""

import numpy as np
import pytest
from PIL import Image
from pytest import approx

from everseg_cascade.classes.classfile import write_class
from everseg_cascade.device.check import MAX_SCORE_GAP, MIN_SAME_PIXELS
from everseg_cascade.device.runner import SLOTS, DeviceRunner
from everseg_cascade.inference import Inference
from everseg_cascade.networks.refiner import MASK_GRID, Prompt, ask
from everseg_cascade.networks.torch_runtime import onnx_graph
from everseg_cascade.networks.torch_runtime.refiner import TorchRefiner
from everseg_core.media.photo import Photo
from everseg_core.options import InstanceOptions, SegmentOptions, TagOptions
from everseg_registry.registry import Addition, Registry
from everseg_training.cascades import member_of
from everseg_training.learners.cogcas.head import Aspp
from tests.cascade.device.conftest import at_once, load, on_device, on_host
from tests.conftest import copy_registry
from tests.support import ASTRONAUT, CAT, iou
from tests.support.classes import renamed, starter_parts, starter_path, with_conv_head
from tests.support.discs import field, photo_of
from tests.support.parts import part
from tests.support.shapes import scene

PHOTOS = [
    Photo.from_path(CAT),
    photo_of(Image.open(ASTRONAUT).resize((260, 512))),
    photo_of(field(3, 40, 416, 192)[0]),
]


@pytest.fixture(scope="module")
def sides(starter_template, tmp_path_factory, variant, engine, adapted, inspected):
    """The starters, and beside them every other kind of router and head, in several layers."""
    folder = copy_registry(starter_template, tmp_path_factory.mktemp("kinds") / "registry")
    card, tensors = starter_parts("cat")
    template = tensors["router.template"]
    sketch = {name: one for name, one in tensors.items() if name.startswith("sketch.")}
    aspp = Aspp(engine.reference, channels=8).requires_grad_(False)
    for parameter in aspp.parameters():
        parameter[:] = parameter.new_tensor(
            np.random.default_rng(0).normal(0, 0.2, parameter.shape)
        )

    def other(name, router_kind, head_kind, own):
        changes = {"name": name, "router_kind": router_kind, "head_kind": head_kind}
        return write_class(card.model_copy(update=changes), sketch | own)

    linear = {"router.weight": template, "router.bias": np.float32([0.05])}
    tagging = {"router.patch": template, "router.summary": template / 4}
    conv = with_conv_head(member_of(starter_path("cat").read_bytes(), 1, engine).file, "conv")
    Registry.open(folder).register(
        [
            Addition(renamed("cat", "pet"), "pets"),
            Addition(conv, "trained"),
            Addition(other("aspp", "linear", "aspp", linear | aspp.tensors()), "trained"),
            Addition(other("tag", "tag", None, tagging)),
            Addition(variant(tokens=0)),
            Addition(adapted.data, "balls"),
            Addition(inspected.data),
        ]
    )
    device, host = load(folder, on_device), load(folder, on_host)
    assert isinstance(device.runner, DeviceRunner)
    return device, host


@pytest.fixture(scope="module")
def inferences(sides):
    """Each photo on each side. The device took all three aspects in one batch."""
    device, _ = sides
    ours = [Inference(photo) for photo in PHOTOS]
    passes = at_once(lambda inference: device.runner.run(inference, 768), ours)
    assert len({one.grid for one in passes}) == 3 and len({id(one._tokens) for one in passes}) == 1
    return list(zip(ours, map(Inference, PHOTOS), strict=True))


def assert_agree(ours, theirs):
    assert set(ours.routed) == set(theirs.routed)
    expected = {segment.label: segment for segment in theirs.segments}
    assert {segment.label for segment in ours.segments} == expected.keys()
    for one in ours.segments:
        other = expected[one.label]
        assert (one.score, one.confidence) == approx(
            (other.score, other.confidence), abs=MAX_SCORE_GAP
        )
        assert (one.mask == other.mask).mean() >= MIN_SAME_PIXELS and iou(
            one.mask, other.mask
        ) > 0.9


@pytest.mark.parametrize(
    "options",
    [{}, {"max_heads": 1}, {"threshold": 0.3}, {"layer": "pets"}, {"fusion": "posterior"}],
    ids=str,
)
def test_masks_agree_under_every_option(sides, inferences, options):
    for pair in inferences:
        assert_agree(
            *(c.segment(i, SegmentOptions(**options)) for c, i in zip(sides, pair, strict=True))
        )


def test_every_kind_is_routed_somewhere_and_gives_its_own_mask(sides, inferences):
    routed = set()
    for pair in inferences:
        own = [
            c.segment(i, SegmentOptions(fusion="none")) for c, i in zip(sides, pair, strict=True)
        ]
        assert_agree(*own)
        routed |= {*own[0].routed}
    assert routed >= {"cat", "pet", "conv", "aspp", "tag", "disc", "person"}


@pytest.mark.parametrize(("name", "image"), [("ball", scene(12)[0]), ("flaw", part(20, 16)[0])])
def test_an_adapter_and_an_anomaly_head_agree(sides, name, image):
    ours, theirs = (one.segment(photo_of(image), SegmentOptions()) for one in sides)
    assert_agree(ours, theirs)
    assert name in {segment.label for segment in ours.segments}


def test_more_classes_can_be_routed_than_there_are_slots(sides, inferences):
    options = TagOptions(threshold=0, top_k=100, explain=True, scale=1)
    ours, theirs = (
        {tag.label: tag for tag in cascade.tags(inference, options).tags}
        for cascade, inference in zip(sides, inferences[0], strict=True)
    )
    assert len(ours) == 27 > SLOTS
    for name, tag in ours.items():
        other = theirs[name]
        assert (tag.score, tag.confidence) == approx(
            (other.score, other.confidence), abs=MAX_SCORE_GAP
        )
        assert np.abs(np.subtract(tag.heatmap, other.heatmap)).max() < 0.03


def test_monitoring_gets_the_same_unlikeness(sides, inferences):
    for pair in inferences:
        ours, theirs = (c.runner.run(i, 768).unlikeness() for c, i in zip(sides, pair, strict=True))
        assert len(ours) == 27 and ours == approx(theirs, abs=0.002)


def test_other_sizes_run_unpadded_in_batches(sides):
    device, host = sides
    options = SegmentOptions(detail="low")
    for ours in at_once(lambda photo: device.segment(photo, options), PHOTOS[:1] * 3):
        assert_agree(ours, host.segment(PHOTOS[0], options))


def test_the_refiner_answers_a_batch_of_prompts_as_it_does_each(sides, batches):
    box, guess = ((0.1, 0.1), (0.9, 0.95)), np.full(MASK_GRID, 3, np.float32)
    prompts = [Prompt(box), Prompt(points=[(0.4, 0.4)]), Prompt(points=[(0.9, 0.1)])]
    prompts += [Prompt(box, [(0.5, 0.5)], logits=guess), Prompt(box, [], [(0.2, 0.8)])]
    assert isinstance(sides[0].refiner, TorchRefiner)
    decoders = [cascade.refiner.decoder(PHOTOS[0]) for cascade in sides]
    batches.clear()
    ours, theirs = (decoder(prompts) for decoder in decoders)
    assert sorted(batches) == [1, 2, 2]  # A pass for each number of points.
    for one, other in zip(ours, theirs, strict=True):
        (logits, quality), expected = one(), other()
        assert quality == approx(expected.quality, abs=0.01)
        assert ((logits > 0) == (expected.logits > 0)).mean() > 0.999


def test_a_graph_that_torch_cannot_run_is_left_to_onnx_runtime(sides, monkeypatch, caplog):
    monkeypatch.delitem(onnx_graph._OPERATORS, "Gelu")
    refiner, prompt = sides[1].refiner, Prompt(points=[(0.4, 0.4)])
    ours, theirs = (
        ask(one.decoder(PHOTOS[0]), prompt)
        for one in (TorchRefiner(refiner.files, refiner.hardware), refiner)
    )
    assert "the refiner runs on ONNX Runtime" in caplog.text and "Gelu" in caplog.text
    assert ((ours.logits > 0) == (theirs.logits > 0)).mean() > 0.999


def test_refined_masks_and_objects_agree(sides, inferences):
    pairs = list(zip(sides, inferences[0], strict=True))
    assert_agree(*(c.segment(i, SegmentOptions(refine=True, classes=["cat"])) for c, i in pairs))
    ours, theirs = (c.instances(i, InstanceOptions(classes=["cat"])) for c, i in pairs)
    assert ours.counts == theirs.counts == {"cat": 1}
    assert iou(ours.instances[0].mask, theirs.instances[0].mask) > 0.99
