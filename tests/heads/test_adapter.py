"""A class with an adapter: how it is chosen, what it answers, and what it may not do."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import everseg
from everseg_cascade import adapting
from everseg_cascade.engine import Engine
from everseg_cascade.networks.adapter import Adapter, adapter_shapes
from everseg_cascade.networks.hardware import Device, Hardware, Precision, RuntimeKind
from everseg_core.media.photo import Photo
from everseg_core.options import SegmentOptions
from everseg_datasets import open_dataset
from everseg_registry.loader import Loader
from everseg_registry.registry import Addition, Registry
from everseg_training.learners import adapter, choice
from everseg_training.learners.choice import adapter as adapter_choice
from everseg_training.training_set import Recipe, training_set_for
from tests.conftest import copy_registry
from tests.support import CAT, ROOT, iou
from tests.support.classes import starter_path
from tests.support.discs import photo_of
from tests.support.shapes import BALLS, batch, scene

BALL, LABELS = scene(12)


@pytest.fixture
def passes(monkeypatch):
    """The names of the classes whose adapters ran."""
    ran, run = [], adapting._adapter_logits
    monkeypatch.setattr(
        adapting, "_adapter_logits", lambda m, *more: ran.append(m.name) or run(m, *more)
    )
    return ran


def test_it_is_learned_as_asked_and_its_report_gives_its_cost(adapted):
    assert (adapted.card.head_kind, adapted.card.format) == ("adapter", 4)
    assert len(adapted.data) < 2e6 and np.abs(adapted.tensors["head.qkv.up"]).max() > 0
    assert adapted.report.quality.iou > 0.85 and adapted.report.added_ms > 0


def test_it_costs_a_pass_only_where_it_is_routed(adapted, passes):
    model = everseg.open(adapted.registry)
    assert (model.segment(CAT).segments, passes) == ([], [])
    [segment] = model.segment(BALL).segments
    assert passes == ["ball"] and iou(segment.mask, LABELS == 1) > 0.9
    assert model.tags(BALL).tags[0].confidence == pytest.approx(segment.confidence)


def test_it_changes_no_other_class_and_none_changes_it(adapted, empty_registry, engine):
    registry, cat = Registry.open(empty_registry), starter_path("cat").read_bytes()

    def own(name, photo):
        cascade = Loader(registry, lambda _: engine).load(registry.release())
        options = SegmentOptions(fusion="none", threshold=0)
        found = {one.label: one for one in cascade.segment(photo, options).segments}
        return found[name].score, found[name].rle

    registry.register([Addition(cat)])
    before = own("cat", Photo.from_path(CAT))
    registry.register([Addition(adapted.data)])
    assert own("cat", Photo.from_path(CAT)) == before
    before = own("ball", photo_of(BALL))
    other = {"head.fc1.up": -3 * adapted.tensors["head.fc1.up"]}
    registry.register([Addition(adapted.variant("another", other))])
    registry.remove("cat")
    assert own("ball", photo_of(BALL)) == before != own("another", photo_of(BALL))


def test_it_is_fused_refined_and_counted_like_a_patch_head(adapted, starter_registry):
    Registry.open(starter_registry).register([Addition(adapted.data)])
    model = everseg.open(starter_registry)
    for options in ({"fusion": "posterior"}, {"refine": True}):
        [segment] = model.segment(BALL, classes=["ball"], **options).segments
        assert iou(segment.mask, LABELS == 1) > 0.9
    assert model.instances(BALL, classes=["ball"]).counts == {"ball": 1}


def test_past_the_limit_the_lowest_scores_are_named_as_truncated(
    adapted, empty_registry, passes, monkeypatch
):
    monkeypatch.setattr(adapting, "MAX_ADAPTERS", 2)
    own = adapted.card.calibration
    files = [
        adapted.variant(name, calibration=own.model_copy(update={"slope": own.slope * share}))
        for name, share in {"a": 0.1, "b": 0.3, "c": 0.2}.items()
    ]
    Registry.open(empty_registry).register([Addition(data) for data in files])
    model = everseg.open(empty_registry)
    assert (model.segment(BALL).truncated, passes) == (["a"], ["b", "c"])
    assert model.tags(BALL).truncated == ["a"]
    assert model.segment(BALL, classes=["a"]).truncated == []


@pytest.mark.parametrize(
    ("tensor", "spoil"),
    [
        ("head.qkv.down", lambda one: one[1:]),
        ("head.fc2.up", lambda one: one * np.float16("nan")),
        ("head.linear.weight", lambda one: one + np.float32("inf")),
        ("head.linear.bias", lambda one: one[:, None]),
    ],
)
def test_a_wrong_tensor_is_refused_by_name(adapted, empty_registry, tensor, spoil):
    data = adapted.variant(changed={tensor: spoil(adapted.tensors[tensor])})
    with pytest.raises(everseg.Error, match=tensor):
        Registry.open(empty_registry).register([Addition(data)])


@pytest.mark.parametrize(
    ("source", "precision", "close"),
    [("today", "fp32", 0.9999), ("today", "int8", 0.95), ("format-1", "fp32", 0.9999)],
)
def test_the_derived_graph_is_the_trained_network(
    empty_template, tmp_path, source, precision, close
):
    if source != "today":
        shutil.unpack_archive(ROOT / f"tests/fixtures/{source}.zip", tmp_path)
    registry = Registry.open(empty_template if source == "today" else tmp_path / "registry")
    files = registry.backbone(registry.release())
    ours = Engine.open(files, Hardware(Device.CPU, Precision(precision)))
    theirs = Engine.open(files, Hardware(Device.CPU, Precision.FP32, RuntimeKind.TORCH))
    rng, shapes = np.random.default_rng(0), adapter_shapes(ours.network.width)
    branches = Adapter({n: rng.normal(0, 0.06, s).astype(np.float32) for n, s in shapes.items()})
    pixels = ours.network.geometry.decode(Photo.from_path(CAT), 256)

    def cosine(one, other):
        one, other = (output.patches.ravel().astype(float) for output in (one, other))
        return one @ other / np.linalg.norm(one) / np.linalg.norm(other)

    found, expected = (engine.runtime.run_adapted(pixels, branches) for engine in (ours, theirs))
    assert cosine(found, expected) > close > cosine(theirs.runtime.run(pixels[None])[0], expected)


def test_more_photos_go_through_the_gate_and_keep_the_adapter(adapted, tmp_path, monkeypatch):
    monkeypatch.setattr(adapter, "steps_for", lambda _: 20)
    folder = copy_registry(adapted.registry, tmp_path / "registry")
    [report] = everseg.learn(batch(tmp_path / "more", [21]), registry=folder, add=True).classes
    assert (report.images, report.growth.worse) == (8, False) and report.growth.after.iou > 0.85
    registry = Registry.open(folder)
    release = registry.release()
    assert registry.class_file(release, release.classes[0]).card.head_kind == "adapter"


class TestChoice:
    @pytest.fixture(scope="class")
    @classmethod
    def examples(cls, tmp_path_factory):
        folder = batch(tmp_path_factory.mktemp("choice") / "balls", BALLS[:15])
        with open_dataset(folder, purpose="train") as dataset:
            yield training_set_for("ball", dataset, Recipe(detail="low"))

    @pytest.fixture(scope="class")
    @classmethod
    def patch(cls, examples, engine):
        return choice.default.learn(examples, engine)

    @pytest.fixture
    def spoilt(self, patch):
        """With a patch head that paints far too much."""

        def spoil(fold):
            return replace(
                fold, tensors=fold.tensors | {"head.bias": fold.tensors["head.bias"] + 9}
            )

        return replace(patch, without=lambda photo: spoil(patch.without(photo)), scores={})

    def test_an_easy_class_never_waits_for_one(self, patch, examples, engine, monkeypatch):
        monkeypatch.setattr(adapter, "AdapterFit", None)
        chosen = adapter_choice.with_adapter_if_better(patch, examples, engine, "it is large")
        assert chosen.remarks == ["It has a patch head: it is large."]

    def test_quick_says_what_it_may_have_cost(self, spoilt, examples, engine):
        quick = replace(examples, quick=True)
        [remark] = adapter_choice.with_adapter_if_better(spoilt, quick, engine, "").remarks
        assert "leave out --quick" in remark

    def test_one_that_wins_is_taken(self, spoilt, examples, engine, monkeypatch):
        monkeypatch.setattr(adapter, "steps_for", lambda _: 4)
        monkeypatch.setattr(adapting, "RIDGE_SHARE", 0)
        chosen = adapter_choice.with_adapter_if_better(spoilt, examples, engine, "")
        assert chosen.card.head_kind == "adapter" and "held-out IoU" in chosen.remarks[0]

    def test_one_that_adds_nothing_is_not(self, spoilt, examples, engine, monkeypatch):
        no_better = SimpleNamespace(held_out=lambda: spoilt)
        monkeypatch.setattr(adapter, "AdapterFit", lambda *_: no_better)
        chosen = adapter_choice.with_adapter_if_better(spoilt, examples, engine, "")
        assert chosen.card.head_kind == "ridge" and "adds too little" in chosen.remarks[0]
