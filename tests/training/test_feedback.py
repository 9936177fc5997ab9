from pathlib import Path

import numpy as np
import pytest

from everseg_cascade.classes.card import Quality
from everseg_cascade.classes.classfile import ClassFile
from everseg_cascade.classes.loaded import LoadedClass
from everseg_datasets import Dataset, Masks, Sample
from everseg_registry.loader import Loader
from everseg_registry.registry import Registry
from everseg_training.evaluation.scores import Key, Score, Scores
from everseg_training.feedback.advice import advise, suspects
from everseg_training.feedback.disturbance import estimate_disturbance
from everseg_training.feedback.layers import Placement, place_classes
from everseg_training.folds import content_key
from tests.support.classes import renamed, starter_parts, unrelated

CARD = starter_parts("cat")[0]


def street():
    spans = {
        "facade": (0, 60),
        "window": (10, 30),
        "pane": (12, 18),
        "door": (40, 50),
        "road": (59, 99),
    }
    masks = {n: np.isin(np.arange(100), range(*span))[None] for n, span in spans.items()}
    sample = Sample(Path("street.jpg"), frozenset(masks), lambda: Masks(masks))
    pixels = {name: int(mask.sum()) for name, mask in masks.items()}
    return Dataset("made up", None, tuple(masks), (sample,), pixels=pixels)


def test_overlapping_classes_get_separate_layers_and_touching_ones_do_not():
    assert place_classes(street(), dict.fromkeys(street().classes, "default"), {}) == {
        "facade": Placement("default"),
        "road": Placement("default"),
        "window": Placement("default-2", ("facade",)),
        "door": Placement("default-2", ("facade",)),
        "pane": Placement("default-3", ("facade", "window")),
    }


@pytest.mark.parametrize(
    ("registered", "layer"),
    [({}, "default"), ({"window": "default"}, "default-2"), ({"window": "parts"}, "default")],
)
def test_a_class_learned_later_avoids_only_what_is_registered(registered, layer):
    assert place_classes(street(), {"facade": "default"}, registered)["facade"].layer == layer


@pytest.mark.parametrize(
    ("data", "layer", "losers"),
    [
        (renamed("cat", "kitten"), "default", ["cat"]),
        (renamed("cat", "kitten"), "other", []),
        (renamed("cat", "CAT"), "default", []),
        (unrelated("gizmo", 0), "default", []),
    ],
    ids=["a copy", "a copy in another layer", "its own next version", "an unrelated class"],
)
def test_disturbance_names_the_classes_that_will_lose(
    starter_template, engine, data, layer, losers
):
    registry = Registry.open(starter_template)
    file = ClassFile.from_bytes(data, engine.network, engine.identity)
    new = LoadedClass(
        file.card.name,
        registry.draft().reserve(file.card.name),
        layer,
        f"new {file.card.name}",
        file,
        file.router(),
    )
    estimate = estimate_disturbance(
        Loader(registry, lambda _: engine).load(registry.release()), [new]
    )
    assert [loser.name for loser in estimate[new.name]] == losers


def test_only_images_far_below_the_rest_are_suspects(tmp_path):
    def named(*fits):
        paths = [tmp_path / f"{n}.jpg" for n in range(len(fits))]
        for path in paths:
            path.write_text(path.name)
        scores = {
            Key(content_key(path), 0): Score(True, True, 1, 1, 2, fit)
            for path, fit in zip(paths, fits, strict=True)
        }
        return [path.name for path in suspects(Scores(scores), paths)]

    assert named(0.8, 0.1, 0.9, 0.0, 0.6, 0.8) == ["3.jpg", "1.jpg"]
    assert named(0.1, 0.1, 0.2, 0.15) == []
    assert named(0.9, 0.0) == []


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, None),
        ({"images": 3}, "Too few images"),
        ({"head_kind": None}, "tags only"),
        ({"quality": Quality(iou=0.8, recall=1)}, "false alarms are unmeasured"),
        ({"quality": Quality(iou=0.8, recall=1, false_alarms=0.25)}, "fires on 25%"),
        ({"quality": Quality(iou=0.2, recall=1, false_alarms=0)}, "masks are weak"),
    ],
)
def test_advice_says_what_is_wrong_and_no_more(changes, words):
    sound = {"images": 30, "quality": Quality(iou=0.8, recall=1, false_alarms=0)}
    advice = advise(CARD.model_copy(update=sound | changes), Placement("default"), [])
    assert [words in line for line in advice] == ([True] if words else [])


def test_one_positive_is_not_blamed_on_the_negatives():
    card = CARD.model_copy(update={"images": 1, "negatives": 12, "quality": Quality()})
    advice = " ".join(advise(card, Placement("default"), []))
    assert "an image to hold out" in advice
    assert "photos without it" not in advice
