"""Each of the paper's formulas against a small case worked out apart from the code."""

from math import log, sqrt

import numpy as np
import pytest
import torch
from pytest import approx

from everseg_cascade.taggers.kbk.file import KbkCard, KbkClass, KbkFile
from everseg_cascade.taggers.kbk.network import KbkNetwork
from everseg_training.learners.kbk.losses import asymmetric_loss, compensation, synthesise_unknown
from everseg_training.learners.kbk.network import Shared, TrainableTagger
from everseg_training.learners.kbk.recall import entropy, measured, recall, refreshed


def logits_of(probabilities):
    return torch.tensor(probabilities).logit()


def floats(values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("p", "truth", "loss"),
    [
        (0.5, True, 0.693147),
        (0.9, True, 0.105361),
        (0.55, False, 0.043322),  # 0.5**4 * ln 2
        (0.95, False, 1.510726),  # 0.9**4 * ln 10
        (0.04, False, 0),  # within the margin
    ],
)
def test_asymmetric_loss(p, truth, loss):
    assert asymmetric_loss(logits_of(p), torch.tensor(truth)).item() == approx(loss, abs=1e-5)


def test_the_loss_has_a_gradient_at_any_logit():
    logits = torch.tensor([-200.0, 200, -200, 200], requires_grad=True)
    asymmetric_loss(logits, torch.tensor([True, True, False, False])).sum().backward()
    assert logits.grad.tolist() == approx([-1, 0, 0, 0])


def test_compensation_normalises_within_a_step_and_a_sign():
    # Two classes of step 1, one of step 2, and a new one.
    logits = logits_of([[0.9, 0.2, 0.1, 0.5], [0.6, 0.7, 0.3, 0.9]]).requires_grad_()
    truth = torch.tensor([[1, 0, 0, 1], [0, 1, 0, 0]]).bool()
    weights = compensation(logits, truth, torch.tensor([1, 1, 2]))
    # Step 1's positives are off by 0.1 and 0.3, its negatives by 0.2 and 0.6; step 2's by 0.1, 0.3.
    assert weights.numpy() == approx(np.array([[0.5, 0.5, 0.5, 1], [1.5, 1.5, 1.5, 1]]), abs=1e-5)
    assert not weights.requires_grad


FEATURES = [[2.0, 0], [0, 3], [3, 4], [5, 0], [-1, 0]]
DRAWS = [0.9, 0.9, 0.5, 0.3, 0.5]


@pytest.mark.parametrize(
    ("present", "unknown"),
    [
        # Mean cosines of 0.7, 0.5 and (clamped) 0, so shares of 0.35 : 0.15 : 0.
        ([1, 1, 0, 0, 0], [[0.7 * 3 + 0.3 * 5, 0.7 * 4]]),
        # With nothing present, the draws alone.
        ([0, 0, 0, 0, 0], [[4.3 / 3.1, 4.7 / 3.1]]),
        ([1, 1, 1, 1, 1], np.zeros((0, 2))),
    ],
)
def test_the_synthesised_unknown(present, unknown):
    mixed = synthesise_unknown(
        torch.tensor([FEATURES]), torch.tensor([present]).bool(), torch.tensor([DRAWS])
    )
    assert mixed.numpy() == approx(np.array(unknown), abs=1e-4)


def test_the_unknown_trains_absent_features_by_their_shares_alone():
    features = torch.tensor([FEATURES], requires_grad=True)
    truth = torch.tensor([[1, 1, 0, 0, 0]]).bool()
    synthesise_unknown(features, truth, torch.tensor([DRAWS]))[0, 0].backward()
    assert features.grad[0, :, 0].tolist() == approx([0, 0, 0.7, 0.3, 0], abs=1e-4)


def test_entropy():
    assert entropy(floats([0.5, 0.9, 0, 1])) == approx([log(2), 0.325083, 0, 0], abs=1e-5)


def test_recall_needs_both_confidence_and_certainty():
    known = measured("cat", 1, floats([0.5, 1]))
    assert (known.recall_confidence, known.recall_entropy) == approx((0.75, log(2) / 2))
    # 0.05 is certain but absent; 0.8 is confident enough, but its entropy is 0.5.
    assert recall(floats([[0.05], [0.7], [0.8], [0.9]]), [known])[:, 0].tolist() == [0, 0, 0, 1]


def test_thresholds_are_refreshed_only_from_five_samples():
    known = KbkClass(name="cat", step=2, recall_confidence=0.7, recall_entropy=0.4)
    assert refreshed(known, floats([0.9] * 4)) == known
    again = refreshed(known, floats([0.9] * 5))
    assert (again.step, again.recall_confidence, again.recall_entropy) == approx(
        (2, 0.9, 0.325083), abs=1e-5
    )


def by_hand(w, tokens, blocks):
    """HFP for one image, a row and a head at a time, over the whole sequence."""

    def linear(name, x):
        return w[f"{name}.weight"] @ x + w[f"{name}.bias"]

    def mlp(name, x):
        return linear(f"{name}.2", np.maximum(linear(f"{name}.0", x), 0))

    def attend(block, row, rows):
        mixed = []
        for head in (slice(0, 2), slice(2, 4), slice(4, 6), slice(6, 8)):
            query = linear(f"{block}.query", row)[head]
            shares = np.exp([query @ linear(f"{block}.key", r)[head] / sqrt(2) for r in rows])
            mixed += list(shares @ [linear(f"{block}.value", r)[head] for r in rows] / shares.sum())
        return row + linear(f"{block}.out", np.array(mixed))

    tokens = tokens.astype(float) * sqrt(8)
    if blocks:
        rows = [t[:8] + mlp("shallow", t[8:]) + mlp("refine", t[:8]) for t in tokens]
        rows += list(w["embeddings"])
        for block in range(blocks):
            rows = [attend(f"blocks.{block}", row, rows) for row in rows]
        features = rows[len(tokens) :]
    else:
        features = [tokens[:, :8].mean(0)] * 3
    logits = [c @ o + b for c, o, b in zip(w["classifiers"], features, w["biases"], strict=True)]
    return 1 / (1 + np.exp(-np.array(logits)))


@pytest.mark.parametrize("blocks", [0, 1, 3])
def test_training_and_serving_both_compute_hfp(blocks):
    rng = np.random.default_rng(blocks)
    tagger = TrainableTagger(Shared(8, 6, blocks), {}, 3)
    for parameter in tagger.parameters():
        parameter.data = torch.tensor(floats(rng.normal(0, 0.2, parameter.shape)))
    tokens = floats(rng.normal(0, 0.3, (2, 5, 14)))
    expected = np.array([by_hand(tagger.tensors(), image, blocks) for image in tokens])
    file = KbkFile(KbkCard(version=1, backbone="", blocks=blocks, classes=()), tagger.tensors())
    assert tagger(torch.tensor(tokens))[0].sigmoid().detach().numpy() == approx(expected, abs=1e-5)
    assert KbkNetwork(file).probabilities(tokens) == approx(expected, abs=1e-5)
