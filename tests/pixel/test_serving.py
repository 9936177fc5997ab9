import csv
import sys
from dataclasses import replace
from subprocess import check_output

import numpy as np
import pytest
from PIL import Image

import everseg
from everseg_cascade import tiling
from everseg_cascade.classes.classfile import ClassFile
from everseg_cascade.inference import Inference
from everseg_core.errors import Error, ParameterError, TooLargeError
from everseg_core.media.photo import Photo
from everseg_core.options import Fusion, InstanceOptions, SegmentOptions, TagOptions
from everseg_registry.registry import Addition, Registry
from tests.support import ASTRONAUT, CAT
from tests.support.classes import renamed
from tests.support.discs import HEIGHT, WIDTH, field, photo_of
from tests.support.processes import run

IMAGE, NUMBERS = field(100, 12)
PHOTO = photo_of(IMAGE)


def iou(mask, truth):
    return (mask & truth).sum() / (mask | truth).sum()


def own_masks(cascade, photo, **options):
    answer = cascade.segment(photo, SegmentOptions(fusion="none", threshold=0, **options))
    return {segment.label: (segment.score, segment.rle) for segment in answer.segments}


@pytest.fixture(scope="module")
def model(discs):
    return everseg.open(discs.registry)


@pytest.mark.parametrize("count", [12, 30, 48])
def test_it_counts_exactly_without_a_refiner(model, count):
    image, numbers = field(count, count)
    answer = model.instances(image)
    assert (answer.counts, answer.truncated) == ({"disc": count}, [])
    assert iou(answer.object_map() > 0, numbers > 0) > 0.85
    assert {one.scale for one in answer.instances} == {1}


def test_discs_that_touch_are_told_apart(model):
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    pair = (np.hypot(y - 90, x - 100) <= 6) | (np.hypot(y - 90, x - 112) <= 6)
    pixels = np.array(field(7, 0)[0])
    pixels[pair] += 110
    assert model.instances(Image.fromarray(pixels)).counts == {"disc": 2}


def test_the_router_knows_the_kind_of_photo_and_the_head_whether_it_is_there(model):
    assert [model.segment(path).routed for path in (CAT, ASTRONAUT)] == [[], []]
    empty = model.segment(field(5, 0)[0])
    assert (empty.routed, empty.segments) == (["disc"], [])
    [tag] = model.tags(IMAGE, explain=True).tags
    assert tag.confidence == model.segment(IMAGE).segments[0].confidence > 0.9
    assert np.ptp(tag.heatmap) > 0.9


@pytest.mark.parametrize("ask", ["segment", "instances"])
def test_a_class_that_did_not_look_is_unchecked_and_one_that_found_none_is_not(model, ask):
    ask = getattr(model, ask)
    assert ask(CAT).unchecked == ask(ASTRONAUT).unchecked == ["disc"]
    assert ask(field(5, 0)[0]).unchecked == ask(IMAGE).unchecked == []
    left_out = ask(IMAGE, max_heads=0)
    assert (left_out.unchecked, left_out.truncated) == ([], ["disc"])


@pytest.mark.parametrize("colour", ["black", "white", (40, 0, 90)])
def test_a_frame_of_one_colour_is_unchecked_even_if_it_is_routed(model, colour):
    frame = Image.new("RGB", IMAGE.size, colour)
    answer, objects = (ask(frame, threshold=0) for ask in (model.segment, model.instances))
    assert (answer.routed, answer.unchecked, answer.segments) == (["disc"], ["disc"], [])
    assert (objects.unchecked, objects.instances) == (["disc"], [])
    assert not model.tags(frame, classes=["disc"], threshold=0).tags[0].present


@pytest.mark.parametrize("ask", ["segment", "instances"])
def test_the_scale_is_given_even_where_nothing_is_found(model, ask):
    answer = getattr(model, ask)(field(5, 0)[0], scale=2)
    assert (answer.regions, answer.scales) == ([], {"disc": 2})


def test_a_wider_view_is_counted_across_tiles(model):
    image, numbers = field(1, 700, 4 * WIDTH, 4 * HEIGHT)
    answer = model.instances(image)
    assert answer.counts == {"disc": 700}
    assert answer.instances[0].scale == 1
    assert iou(answer.object_map() > 0, numbers > 0) > 0.85


def test_a_sharper_view_is_recognised_and_a_request_can_say_otherwise(model):
    enlarged = IMAGE.resize((3 * WIDTH, 3 * HEIGHT), Image.Resampling.BICUBIC)
    [segment] = model.segment(enlarged).segments
    assert segment.scale == 3
    assert iou(segment.mask, (NUMBERS > 0).repeat(3, 0).repeat(3, 1)) > 0.85
    assert model.segment(enlarged, scale=2.5).segments[0].scale == 2.5


def test_predict_says_which_scale_it_guessed(discs, tmp_path):
    IMAGE.save(tmp_path / "a.png")
    IMAGE.resize((3 * WIDTH, 3 * HEIGHT), Image.Resampling.BICUBIC).save(tmp_path / "b.png")
    options = ["--instances", "--measure", "--format=csv", "--out", tmp_path / "out"]
    result = run("predict", tmp_path, "--registry", discs.registry, *options)
    found = [line.partition(".png: ")[2] for line in result.stdout.splitlines()]
    assert found == ["12 disc", "12 disc (at a guessed scale of 3)"]
    assert "in 1 image, the scale of 'disc' was guessed" in result.stderr
    for name, scales in {"counts": [1, 3], "objects": [1] * 12 + [3] * 12}.items():
        rows = csv.DictReader((tmp_path / f"out/{name}.csv").read_text("utf-8-sig").splitlines())
        assert [float(row["scale"]) for row in rows] == scales


def test_predict_counts_zero_only_where_the_class_looked(discs, tmp_path):
    field(5, 0)[0].save(tmp_path / "empty.png")
    options = ["--registry", discs.registry, "--instances", "--format=csv", "--out", tmp_path]
    result = run("predict", tmp_path / "empty.png", CAT, ASTRONAUT, *options)
    rows = csv.DictReader((tmp_path / "counts.csv").read_text("utf-8-sig").splitlines())
    assert [(row["count"], row["area"]) for row in rows] == [("0", "0"), ("", ""), ("", "")]
    assert "cat.jpg: nothing; not checked for disc" in result.stdout
    assert "in 2 images, 'disc' went unchecked" in result.stderr


@pytest.mark.parametrize("scale", [0, -1, float("nan"), float("inf")])
def test_a_scale_must_be_positive_and_finite(model, scale):
    with pytest.raises(ParameterError, match="scale"):
        model.segment(IMAGE, scale=scale)


def test_too_many_tiles_are_refused_anywhere(model):
    with pytest.raises(TooLargeError, match=r"tiles for 'disc', and the limit is 16,000"):
        model.segment(IMAGE, scale=0.001)


@pytest.mark.parametrize("size", [(2, 1), (3, 700), (700, 1)])
def test_a_photo_may_have_any_shape(serve, variant, size):
    (image := Image.new("RGB", size, (170, 170, 170))).putpixel((0, 0), 0)
    answer = serve(variant(tokens=0)).instances(photo_of(image), InstanceOptions(threshold=0))
    assert (answer.width, answer.height, answer.unchecked) == (*size, [])


def test_no_seam_shows(serve, variant, monkeypatch):
    def logits():
        cascade.segment(inference := Inference(PHOTO), SegmentOptions())
        return next(iter(inference.maps.values())).logits.astype(np.float32)

    cascade = serve(variant())
    whole = logits()
    monkeypatch.setattr(tiling, "_BLOCK", 5)
    assert np.abs(logits() - whole).max() < 0.3
    monkeypatch.setattr(tiling, "REACH", 0)
    assert np.abs(logits() - whole).max() > 2


def test_a_class_keeps_its_bits_whoever_shares_its_tiles(serve, variant, engine):
    class Counting:
        passes, concurrency, name, device = 0, 2, "onnx", "cpu"

        def run(self, pixels):
            self.passes += 1
            return engine.runtime.run(pixels)

    photo, ours = photo_of(field(3, 40, 416, 192)[0]), variant(tokens=0)
    others = [variant("a", tokens=1), variant("b"), variant("c", zoom=[1]), renamed("cat", "cat")]
    alone, counted = own_masks(serve(ours), photo, scale=1), replace(engine, runtime=Counting())
    together = own_masks(serve(*others, ours, on=counted), photo, scale=1)
    assert together["disc"] == alone["disc"]
    assert counted.runtime.passes - (engine.merged is None) == 2  # tiles, for two heads with tokens


@pytest.mark.parametrize("fusion", [f for f in Fusion if f is not Fusion.NONE])
def test_it_takes_part_in_every_fusion(serve, variant, fusion):
    cascade = serve(variant(), variant("twin", zoom=[1]))
    own = {name: rle.decode() for name, (_, rle) in own_masks(cascade, PHOTO).items()}
    assert (own["disc"] & own["twin"]).any()
    fused = cascade.segment(PHOTO, SegmentOptions(fusion=fusion)).segments
    assert np.max(sum(segment.mask.astype(int) for segment in fused)) == 1
    assert not any((segment.mask & ~own[segment.label]).any() for segment in fused)


def test_it_outranks_a_patch_head_and_is_not_refined(starter_registry, variant):
    Registry.open(starter_registry).register([Addition(variant(card={"threshold": 0}))])
    image = Image.open(CAT).convert("RGB")
    middle = (image.width // 2 - 32, image.height // 2 - 32)
    image.paste(field(0, 4, 64, 64)[0], middle)
    model = everseg.open(starter_registry)
    own, plain, refined = (
        {one.label: one.mask for one in model.segment(image, scale=1, **options).segments}
        for options in ({"fusion": "none"}, {}, {"refine": True})
    )
    assert (own["disc"] & own["cat"]).any()
    assert (own["disc"] == plain["disc"]).all() and (own["disc"] == refined["disc"]).all()
    assert (plain["cat"] == own["cat"] & ~own["disc"]).all()


def test_without_a_refiner_a_patch_class_beside_it_gives_parts_and_says_so(serve, variant):
    cascade, cat = serve(variant(), renamed("cat", "cat")), Photo.from_path(CAT)
    answer = cascade.instances(cat, InstanceOptions())
    assert (list(answer.counts), answer.truncated) == (["cat"], ["cat"])
    with pytest.raises(Error, match="refiner"):
        cascade.instances(cat, InstanceOptions(classes=["cat"]))


def test_tiles_are_not_run_for_a_class_that_nobody_asked_about(serve, variant):
    cascade = serve(variant(), renamed("cat", "cat"))
    cascade.tags(inference := Inference(PHOTO), TagOptions(classes=["cat"]))
    assert not inference.maps


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"zoom": [64]}, "head.zoom must lie"),
        ({"zoom": [0]}, "head.zoom must lie"),
        ({"area": [float("nan")]}, "non-finite"),
        ({"spread": np.zeros((4, 1, 1))}, "head.spread must lie"),
        ({"fine.bias": np.full(4, 1e30)}, "head.fine.bias must lie"),
        ({"bottom.weight": np.zeros((480, 32, 3, 3))}, "head.bottom.weight has the shape"),
        ({"tokens.weight": np.zeros((48, 768, 1, 1))}, "head.tokens.bias is missing"),
        ({"sizes": np.ones((999, 2))}, "at most 256 rows"),
        ({"ballast": np.zeros(10**5)}, "no tensor 'head.ballast'"),
        ({"card": {"format": 2}}, "needs format 3"),
        ({"card": {"router_kind": "template"}}, "heads need the router 'kind'"),
    ],
)
def test_a_damaged_or_oversized_head_is_refused(variant, engine, changes, cause):
    with pytest.raises(Error, match=cause) as caught:
        ClassFile.from_bytes(variant(**changes), engine.network, engine.identity)
    assert caught.value.code == "bad_class_file"


def test_serving_loads_neither_torch_nor_onnx(discs, tmp_path):
    IMAGE.save(tmp_path / "field.png")
    program = (
        "import sys, everseg; print(everseg.open(sys.argv[1]).instances(sys.argv[2]).counts, "
        "{'torch', 'onnx', 'onnx_ir'} & {*sys.modules})"
    )
    command = [sys.executable, "-c", program, discs.registry, tmp_path / "field.png"]
    assert check_output(command, text=True).strip() == "{'disc': 12} set()"
