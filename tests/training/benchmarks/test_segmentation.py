"""Three classes that contest pixels: "half" is the left half of every ball."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from everseg_core.errors import ParameterError
from everseg_core.options import Fusion, SegmentOptions
from everseg_datasets import Masks, open_dataset
from everseg_registry.follower import Loaded
from everseg_registry.loader import Loader
from everseg_registry.registry import Addition, Registry
from everseg_training.benchmarks.segmentation import cascades, shared_head, tally
from everseg_training.benchmarks.segmentation.protocol import SegmentationProtocol
from everseg_training.benchmarks.segmentation.run import SegmentationPlan, run
from everseg_training.benchmarks.segmentation.variants import (
    FUSIONS,
    Ablation,
    SegmentationMethod,
    variants_of,
)
from everseg_training.evaluation.scoring import score_releases

ROUTERS = [Ablation.NO_ROUTER, Ablation.TRUE_ROUTER]


def with_halves(dataset, *, carve):
    """With `carve` the halves are taken out of the balls, so that the labels do not overlap."""

    def read(sample):
        masks = sample.read_masks().by_class
        ball = masks["ball"]
        half = ball & (np.arange(ball.shape[1]) < np.nonzero(ball)[1].mean())
        return Masks({**masks, "half": half, "ball": ball & ~half if carve else ball})

    samples = [
        replace(s, present=s.present | {"half"}, read_masks=partial(read, s))
        if "ball" in s.present
        else s
        for s in dataset.samples
    ]
    return replace(dataset, classes=(*dataset.classes, "half"), samples=tuple(samples))


@pytest.fixture(scope="module")
def splits(shapes):
    with open_dataset(shapes) as train, open_dataset(shapes, purpose="evaluate") as validation:
        yield with_halves(train, carve=False), with_halves(validation, carve=True)


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    variants = variants_of(
        [SegmentationMethod.COGCAS, SegmentationMethod.FINETUNE, SegmentationMethod.JOINT],
        (),
        ROUTERS,
    )
    variants += variants_of([SegmentationMethod.COGCAS], [f for f in FUSIONS if f != "distributed"])
    return SegmentationPlan(
        SegmentationProtocol(2, 1), variants, work=tmp_path_factory.mktemp("work")
    )


@pytest.fixture(scope="module")
def result(plan, splits, engine):
    return run(plan, *splits, engine)


@pytest.fixture(scope="module")
def figures(result):
    return {variant.label: variant for variant in (result, *result.compared)}


def test_its_figures_are_those_of_evaluating_a_registry(
    figures, plan, splits, engine, empty_registry
):
    registry = Registry.open(empty_registry)
    files = {path.stem: Addition(path.read_bytes()) for path in plan.work.rglob("*.everseg")}
    for step, names in enumerate([["ball", "crate"], ["half"]]):
        release = registry.register([files[name] for name in names]).release
        cascade = Loader(registry, lambda _: replace(engine, merged=None)).load(release)
        for fusion in set(Fusion) - {Fusion.NONE}:
            [card] = score_releases(
                [Loaded(release, cascade)], splits[1], (), SegmentOptions(fusion=fusion)
            )
            expected = card.summary()
            [found] = [
                v.steps[step] for v in figures.values() if (v.fusion, v.ablation) == (fusion, None)
            ]
            assert found.miou == pytest.approx(expected.miou)
            assert found.ious == pytest.approx({n: c.iou for n, c in expected.classes.items()})


def test_old_new_and_forgetting(result):
    first, last = result.steps
    assert (first.learned, first.training_images) == (["ball", "crate"], 9)
    assert (last.learned, last.training_images) == (["half"], 6)
    assert (first.old_miou, first.new_miou, first.forgetting) == (first.miou, None, None)
    old = [last.background_iou, last.ious["ball"], last.ious["crate"]]
    assert (last.old_miou, last.new_miou) == pytest.approx((np.mean(old), last.ious["half"]))
    falls = [first.ious[name] - last.ious[name] for name in first.learned]
    assert last.forgetting == pytest.approx(np.mean(falls))
    assert result.miou == last.miou > 70


def test_only_fine_tuning_forgets(figures):
    assert dict(figures["cogcas"].own_masks) == {"compared": 4, "changed": 0}
    assert dict(figures["finetune"].own_masks) == {"compared": 4, "changed": 4}
    assert figures["finetune"].steps[0].ious["crate"] > 80
    assert figures["finetune"].steps[1].ious["crate"] < 20
    assert figures["joint"].steps[1].ious["crate"] > 80
    assert figures["joint"].steps[0].ious.keys() == {"ball", "crate"}


def test_the_router_s_ablations(figures):
    none, true = (figures[f"cogcas, {ablation}"].steps[-1] for ablation in ROUTERS)
    assert (none.heads_per_image, none.router.recall) == (3, 100)
    assert none.router.precision == pytest.approx(100 * 6 / 9)
    assert (true.heads_per_image, *dict(true.router).values()) == (2, 100, 100, 100)
    assert figures["joint"].steps[-1].router is None


def test_loose_bounds_the_fusions_that_only_choose_among_claimants(figures):
    others = ["cogcas", "cogcas, logits", "cogcas, random", "cogcas, strict"]
    assert figures["cogcas, loose"].miou > max(figures[label].miou for label in others)


def test_a_stopped_run_redoes_only_what_it_had_not_finished(
    result, plan, splits, engine, monkeypatch
):
    monkeypatch.setattr(cascades, "learner_for", None)
    monkeypatch.setattr(shared_head, "descend", None)
    with monkeypatch.context() as patch:
        patch.setattr(tally, "PixelCounts", None)
        assert run(plan, *splits, engine) == result
    # Other chunks, and another order of the same training sets: scored again, nothing learned.
    monkeypatch.setattr(tally, "_CHUNK", 2)
    swapped = replace(plan, variants=plan.variants[:1], classes=["crate", "ball", "half"])
    assert run(swapped, *splits, engine).steps[-1].ious == result.steps[-1].ious


def test_training_images_are_never_scored(result, plan, splits, engine, capsys):
    train, validation = splits
    plan = replace(plan, variants=plan.variants[:1])
    mixed = replace(validation, samples=(*train.samples[:2], *validation.samples))
    assert run(plan, train, mixed, engine).steps == result.steps
    assert "2 training images were left out" in capsys.readouterr().err
    with pytest.raises(ParameterError, match="--val-split"):
        run(plan, train, train, engine)


def test_tags_alone_are_refused(plan, splits, engine):
    train = replace(splits[0], tag_only=frozenset(splits[0].classes))
    with pytest.raises(ParameterError, match="needs masks"):
        run(plan, train, splits[1], engine)
