"""Real edges, objects and prompts, on the real refiner; and promises 1 to 3 for them."""

import base64
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import supervision
from huggingface_hub import InferenceClient
from PIL import Image, ImageOps
from pycocotools import mask as coco
from pytest import approx
from skimage.measure import label

import everseg
from everseg._images import to_photo
from everseg_cascade.masks.parts import MAX_PARTS, on_mask_grid
from everseg_cascade.networks import refiner
from everseg_cascade.networks.refiner import Decoders
from everseg_cascade.objects import instances
from everseg_cascade.objects.proposals import MAX_POINTS, propose
from everseg_core.masks.crops import crops_of
from everseg_core.masks.rle import Rle
from everseg_core.media.photo import Photo, Size
from everseg_core.options import InstanceOptions
from everseg_datasets import Box, Sample, open_dataset
from everseg_datasets.formats.coco import Category, writer
from everseg_datasets.model import Record
from everseg_registry.draft import ClassSettings
from everseg_registry.registry import Addition, Registry
from everseg_service.protocols.label_studio.brush import mask_to_brush
from everseg_training.boxes import masks_from_boxes
from everseg_training.creation import create_registry, upgrade_registry
from tests.support import ASTRONAUT, CAT, code_of, iou
from tests.support.classes import renamed
from tests.support.processes import run, run_json
from tests.support.shapes import scene


@pytest.fixture(scope="module")
def model(starter_template):
    return everseg.open(starter_template)


@pytest.fixture(scope="module")
def twins():
    """Side by side, so that their masks touch."""
    one = Image.open(ASTRONAUT).crop((40, 0, 360, 400))
    return Image.fromarray(np.hstack([one, ImageOps.mirror(one)]))


def test_touching_objects_are_split_and_their_polygons_draw_their_masks(model, twins):
    [blob] = model.segment(twins, classes="person").segments
    assert blob.bbox[2] > 0.8 * twins.width
    found = model.instances(twins, classes="person")
    assert found.counts == {"person": 2}
    assert sorted(one.bbox[0] + one.bbox[2] / 2 > 320 for one in found.instances) == [False, True]
    for one in found.instances:
        drawn = coco.decode(coco.merge(coco.frPyObjects(one.polygons, found.height, found.width)))
        assert iou(drawn > 0, one.mask) > 0.97 and one.area == one.mask.sum()
    assert model.instances(twins, min_confidence=1).instances == []

    detections = found.to_supervision()
    assert isinstance(detections, supervision.Detections)
    assert list(detections["class_name"]) == ["person"] * 2
    assert detections.area.tolist() == [one.area for one in found.instances]
    assert np.array_equal(np.asarray(found.cutout())[..., 3] > 0, found.label_map() > 0)


def test_a_box_or_a_click_finds_an_object_and_a_second_click_cuts(model):
    image, labels = scene(2)
    ball, crate = (Rle.encode(labels == value) for value in (1, 2))
    centres = [(x + w / 2, y + h / 2) for x, y, w, h in (ball.bbox(), crate.bbox())]
    assert iou(model.prompt(image, box=ball.bbox()).masks[0].mask, labels == 1) > 0.9
    clicked = model.prompt(image, point=centres[1]).masks
    assert max(iou(one.mask, labels == 2) for one in clicked) > 0.9
    assert [one.quality for one in clicked] == sorted(
        (one.quality for one in clicked), reverse=True
    )
    cut = model.prompt(image, point=[centres[1]], not_point=[centres[0]]).masks[0]
    assert not (cut.mask & (labels == 1)).any()
    for wrong in ({}, {"point": (999, 1)}, {"box": (1, 1, 0, 5)}, {"box": (500, 1, 5, 5)}):
        assert code_of(partial(model.prompt, image, **wrong)) == "bad_parameter"


def test_a_box_or_a_click_on_a_speck_in_twelve_megapixels_gets_its_edge(model, shapes, tmp_path):
    pixels = np.array(Image.open(ASTRONAUT).resize((4000, 3000)))
    y, x = np.ogrid[:3000, :4000]
    speck = np.hypot(x - 2893, y - 2211) < 25
    pixels[speck] = (30, 200, 60)
    Image.fromarray(pixels).save(path := tmp_path / "large.jpg", quality=92)
    box = Rle.encode(speck).bbox()
    for prompt in ({"box": box}, {"point": (2893, 2211), "not_point": (10, 10)}):
        assert iou(model.prompt(path, **prompt).masks[0].mask, speck) > 0.93
    sample = Sample(path, frozenset(["dot"]), boxes=(Box("dot", *box),))
    with open_dataset(shapes) as dataset:
        boxed = replace(dataset, samples=(sample,))
    [made] = masks_from_boxes(boxed, ["dot"], model._current().refiner).samples
    assert iou(made.read_masks().by_class["dot"], speck) > 0.93


@pytest.mark.parametrize(("columns", "rows", "is_cut_short"), [(4, 3, False), (10, 8, True)])
def test_every_separate_part_counts_and_a_spent_budget_is_said(
    model, monkeypatch, columns, rows, is_cut_short
):
    y, x = np.mgrid[:480, :640] + 0.5
    pitch = np.array([480 / rows, 640 / columns])
    inside = 0.3 * pitch.min() - np.hypot(y % pitch[0] - pitch[0] / 2, x % pitch[1] - pitch[1] / 2)
    photo = to_photo(np.where(inside > 0, 230, 40).astype(np.uint8))
    cascade, logits = model._current(), on_mask_grid((inside / 2).clip(-6, 6).astype(np.float32))
    verdict = SimpleNamespace(confidence=1, output=SimpleNamespace(member=cascade.members[0]))
    if is_cut_short:
        monkeypatch.setattr(instances, "BUDGET", 30)
    found = instances.find_instances(
        verdict, logits, Decoders(cascade.refiner, photo), cascade.ranker
    )
    listed = found.listed(InstanceOptions())
    assert (len(listed), found.truncated) == (columns * rows, is_cut_short)
    least = 0.5 if is_cut_short else 0.75
    for disc in crops_of(label(inside > 0)).values():
        shared = [(disc.overlap(one.crop), one.crop.area) for one in listed]
        assert max(both / (disc.area + area - both) for both, area in shared) > least


def test_boxes_teach_masks_and_refining_sharpens_them(empty_registry, shapes, tmp_path):
    with writer(tmp_path / "boxes.json", [Category(id=1, name="ball")]) as write:
        for index in (0, 2, 3, 5):
            image, labels = scene(index)
            image.save(tmp_path / f"{index}.png")
            write(
                Record(
                    f"{index}.png",
                    Size(*image.size),
                    boxes=[Box("ball", *Rle.encode(labels == 1).bbox())],
                )
            )
    assert "--masks-from-boxes" in run("inspect", tmp_path / "boxes.json").stderr
    options = ("--masks-from-boxes", "--registry", empty_registry)
    seen = run_json(
        "inspect", tmp_path / "boxes.json", *options, "--preview", tmp_path / "out/p.png"
    )
    assert not seen["classes"]["ball"]["tag_only"] and (tmp_path / "out/p.png").exists()

    everseg.learn(tmp_path / "boxes.json", registry=empty_registry, masks_from_boxes=True)
    asked = ("evaluate", shapes, "--registry", empty_registry)
    plain, refined = run_json(*asked), run_json(*asked, "--refine")
    assert plain["skipped"] == ["crate"] and plain["classes"]["ball"]["iou"] > 75
    assert refined["classes"]["ball"]["iou"] > 90
    assert refined["boundary_iou"] > plain["boundary_iou"]
    Registry.open(empty_registry).set("ball", ClassSettings(name="sphere"))
    both = run_json(*asked, "--as", "ball=sphere", "--as", "crate=sphere")
    assert both["skipped"] == [] and both["classes"]["sphere"]["images"] == 3


def test_a_refined_mask_is_the_same_to_the_bit_whatever_is_beside_it(starter_registry):
    def answers(model):
        own = model.segment(ASTRONAUT, refine=True, fusion="none", classes="person").segments
        fused = model.segment(ASTRONAUT, refine=True, layer="default").segments
        return own, fused, model.instances(ASTRONAUT, layer="default").instances

    registry, model = Registry.open(starter_registry), everseg.open(starter_registry)
    before = answers(model)
    assert (
        before[0][0].rle
        != model.segment(ASTRONAUT, fusion="none", classes="person").segments[0].rle
    )
    registry.register([Addition(renamed("person", "crew"), "roles")])
    assert answers(model) == before
    registry.register([Addition(renamed("person", "pilot"))])
    assert answers(model)[0] == before[0]
    with ThreadPoolExecutor(2) as pool:  # In a crowd, each pass gets one thread.
        crowd = pool.map(answers, [everseg.open(starter_registry, release=1)] * 2)
        assert list(crowd) == [before] * 2


def test_the_refiner_runs_only_when_it_has_work_and_its_prompts_are_capped(
    starter_template, monkeypatch
):
    opened, model, real = [], everseg.open(starter_template), refiner.open_graph
    monkeypatch.setattr(
        refiner, "open_graph", lambda graph, *rest: opened.append(graph) or real(graph, *rest)
    )
    model.segment(CAT)
    assert model.segment(CAT, refine=True, classes="bus").segments == []
    assert model.instances(CAT, classes="bus").counts == {}
    assert opened == []
    assert model.segment(CAT, refine=True).segments and len(opened) == 2

    prompts, decoder = [], model._current().refiner.decoder(Photo.from_path(CAT))
    specks = on_mask_grid(np.kron(np.ones((8, 8)), [[5, -9], [-9, -9]]).astype(np.float32))
    propose(specks, lambda: lambda some: prompts.extend(some) or decoder(some), 1)
    assert MAX_PARTS < len(prompts) <= MAX_POINTS + MAX_PARTS


def test_a_release_without_a_refiner_names_upgrade(tmp_path):
    registry = create_registry(tmp_path / "bare", starter=True, refiner="none")
    model = everseg.open(tmp_path / "bare")
    calls = [
        partial(model.segment, refine=True),
        model.instances,
        partial(model.prompt, point=(5, 5)),
    ]
    assert {code_of(partial(call, CAT)) for call in calls} == {"no_refiner"}
    assert upgrade_registry(registry).release.change == "add the refiner"
    assert model.instances(CAT).counts["cat"] == 1
    registry.rollback(1)
    assert code_of(partial(model.instances, CAT)) == "no_refiner"


def test_every_protocol_gives_what_python_does(server, model, twins):
    refined, objects = model.segment(CAT, refine=True).segments, model.instances(twins).instances
    with everseg.Client(server.url) as client:
        assert client.segment(CAT, refine=True).segments == refined
        assert client.instances(twins).instances == objects
        asked = {"box": (10, 20, 200, 150.5), "not_point": (15, 25)}
        assert client.prompt(CAT, **asked).masks == model.prompt(CAT, **asked).masks
        assert [one.file for one in client.tags([CAT, ASTRONAUT])] == [str(CAT), str(ASTRONAUT)]
    assert server.http.post("/v1/prompt?point=1", content=CAT.read_bytes()).status_code == 422

    hub = InferenceClient(f"{server.url}/hf/image-segmentation?refine=true")
    assert np.array_equal(np.asarray(hub.image_segmentation(CAT)[0].mask) > 0, refined[0].mask)
    data = to_photo(twins).data
    assert [one.label for one in hub.image_segmentation(data, subtask="instance")] == [
        one.label for one in objects
    ]

    config = """<View><Image name="i" value="$image"/>
        <PolygonLabels name="p" toName="i"><Label value="Person"/></PolygonLabels>
        <BrushLabels name="b" toName="i"><Label value="Person"/></BrushLabels></View>"""
    task = {"data": {"image": f"data:image/png;base64,{base64.b64encode(data).decode()}"}}
    answer = server.http.post(
        "/label-studio/refined/predict", json={"tasks": [task], "label_config": config}
    )
    *polygons, brush = answer.json()["results"][0]["result"]
    assert [region["value"]["polygonlabels"] for region in polygons] == [["Person"]] * 2
    assert np.min(polygons[0]["value"]["points"], 0) * twins.size / 100 == approx(
        objects[0].bbox[:2], abs=2
    )
    assert brush["value"]["rle"] == mask_to_brush(
        model.segment(twins, refine=True, classes="person").segments[0].mask
    )
    assert "torch" not in "".join(
        one.path for one in psutil.Process(server.process.pid).memory_maps()
    )
