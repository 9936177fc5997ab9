"""Steps on made-up tokens, where each class is one direction."""

from dataclasses import replace

import numpy as np
import pytest

from everseg_cascade.ops import unit
from everseg_cascade.taggers.kbk.file import KbkFile
from everseg_cascade.taggers.kbk.network import KbkNetwork
from everseg_core.errors import ConflictError, ParameterError, UnreadableError
from everseg_training.learners.kbk import step
from everseg_training.learners.kbk.network import ROWS
from everseg_training.learners.kbk.settings import KbkSettings
from everseg_training.learners.kbk.step import learn_step
from everseg_training.learners.kbk.tokens import ABSENT, PRESENT, UNLABELLED, TaggedTokens

SETTINGS = KbkSettings(min_images=480)
DIRECTIONS = np.random.default_rng(0).normal(size=(4, 384))


def examples(seed, columns=slice(None)):
    rng = np.random.default_rng(seed)
    truth = rng.random((48, 4)) < 0.4
    tokens = rng.normal(size=(48, 5, 2, 384))
    tokens[:, :4, 0] += 2 * truth[..., None] * DIRECTIONS
    tokens = unit(tokens.astype(np.float32)).reshape(48, 5, -1)
    return TaggedTokens(tokens, truth[:, columns].astype(np.int8))


def first_step(engine, **changes):
    return learn_step(None, "ab", examples(1, slice(2)), replace(SETTINGS, **changes), engine)


def second_step(first, engine, **changes):
    return learn_step(first, "cd", examples(2, slice(2, 4)), replace(SETTINGS, **changes), engine)


@pytest.fixture(scope="module")
def first(engine):
    return first_step(engine)


@pytest.fixture(scope="module")
def second(first, engine):
    return second_step(first, engine)


def test_old_and_new_classes_rank_unseen_images(second):
    unseen = examples(3)
    probabilities = KbkNetwork(second).probabilities(unseen.tokens)
    assert [(c.name, c.step) for c in second.card.classes] == [
        ("a", 1),
        ("b", 1),
        ("c", 2),
        ("d", 2),
    ]
    for column, labels in zip(probabilities.T, unseen.labels.T, strict=True):
        assert column[labels == PRESENT].min() > column[labels == ABSENT].max()


def test_old_rows_are_frozen_and_shared_layers_are_not(first, second):
    for name in ROWS:
        assert np.array_equal(second.tensors[name][:2], first.tensors[name])
    for name in ("blocks.0.key.weight", "shallow.2.weight", "refine.2.weight"):
        assert not np.array_equal(second.tensors[name], first.tensors[name])


def test_a_seed_fixes_the_bytes(first, second, engine):
    assert second_step(first, engine).to_bytes() == second.to_bytes()


@pytest.mark.parametrize("part", ["ure", "spu", "cgc"])
def test_each_part_can_be_switched_off(first, second, engine, part):
    without = second_step(first, engine, **{part: False})
    assert not np.array_equal(*(t.tensors["blocks.0.out.weight"] for t in (without, second)))


@pytest.mark.parametrize("ure", [True, False])
def test_recall_labels_old_classes_that_are_in_the_new_images(first, engine, monkeypatch, ure):
    targets = []
    monkeypatch.setattr(step, "_train", lambda tagger, examples, truth, *_: targets.append(truth))
    second_step(first, engine, ure=ure)
    [truth], real = targets, examples(2).labels == PRESENT
    assert np.array_equal(truth[:, 2:], real[:, 2:])
    assert not (truth & ~real).any()
    assert truth[:, :2].any() == ure


def test_without_hfp_nothing_is_frozen_and_the_choice_is_final(engine):
    plain = first_step(engine, hfp=False)
    later = second_step(plain, engine, hfp=False)
    assert not np.array_equal(later.tensors["classifiers"][:2], plain.tensors["classifiers"])
    with pytest.raises(ParameterError, match="first learned without HFP"):
        second_step(plain, engine)


def test_replayed_images_keep_their_labels_through_later_steps(engine):
    start = first_step(engine, replay=2)
    kept = start.tensors["replay.labels"]
    assert 2 <= len(kept) <= 4 and (kept.sum(0) >= 2).all()
    later = second_step(start, engine, replay=1).tensors
    old, new = later["replay.labels"][-len(kept) :], later["replay.labels"][: -len(kept)]
    assert np.array_equal(old, np.pad(kept, ((0, 0), (0, 2))))
    assert np.array_equal(later["replay.tokens"][-len(kept) :], start.tensors["replay.tokens"])
    assert 1 <= len(new) <= 2 and (new[:, :2] == UNLABELLED).all()


def test_a_file_is_refused_by_its_fault(first, engine):
    data = first.to_bytes()
    assert KbkFile.from_bytes(data, engine.identity).card == first.card
    with pytest.raises(ConflictError, match="was learned on the backbone"):
        KbkFile.from_bytes(data, "another")
    with pytest.raises(UnreadableError, match="truncated"):
        KbkFile.from_bytes(data[:-1], engine.identity)
    future = replace(first, card=first.card.model_copy(update={"format": 2}))
    with pytest.raises(UnreadableError, match="has format 2"):
        KbkFile.from_bytes(future.to_bytes(), engine.identity)
