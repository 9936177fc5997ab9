"""The gate's decision, on made-up scores."""

from types import SimpleNamespace

import pytest

from everseg_training.evaluation.scores import Key, Score, Scores
from everseg_training.pipeline.verdict import Version, decide
from tests.support.classes import starter_parts

CARD = starter_parts("cat")[0]


def version(ious=(), alarms=(), tags=(), head="ridge"):
    """As a class file stores it. An IoU below 0 is that of a mask which was not found present."""
    rows = [Score(True, iou > 0, 1, round(1000 * max(iou, 0)), 1000, abs(iou)) for iou in ious]
    rows += [Score(True, found, 1) for found in tags]
    rows += [Score(False, alarm, 1, union=int(alarm)) for alarm in alarms]
    scores = Scores({Key(number, 0): row for number, row in enumerate(rows)})
    return Version(CARD.model_copy(update={"head_kind": head}), Scores.load(scores.tensors()))


def outcome(live, new, *kinds):
    return decide(live, new, [SimpleNamespace(kind=kind) for kind in kinds], force=False).outcome


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([0.8] * 12, [0.79] * 12, "no_worse"),
        ([0.8] * 6, [0.77] * 6, "worse"),
        ([0.8] * 6, [0.9, 0.6, 0.9, 0.6, 0.9, 0.7], "too_few"),
        ([0.8] * 60, [0.9, 0.6, 0.9, 0.7, 0.9, 0.7] * 10, "no_worse"),
        ([0.8] * 6, [0.8] * 4 + [0.4] * 2, "worse"),
        ([0.8] * 2, [0.6] * 2, "worse"),
        ([0.8] * 2, [0.75] * 2, "too_few"),
        ([0.1] * 4, [0.9] * 4, "too_few"),
        ([0.93] * 4, [0.82, 0.93, -0.93, -0.93], "worse"),
        ([], [], "too_few"),
    ],
)
def test_a_loss_counts_if_it_is_beyond_chance_or_large(before, after, expected):
    assert outcome(version(before), version(after)) == expected


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([False], [True], "worse"),
        ([False] * 3, [False] * 3, "too_few"),
        ([False] * 20, [False] * 20, "no_worse"),
        ([False] * 20, [False] * 19 + [True], "no_worse"),
        ([False] * 100, [False] * 90 + [True] * 10, "worse"),
        ([True] * 20, [False] * 20, "no_worse"),
    ],
)
def test_false_alarms_count_however_small_their_masks(before, after, expected):
    verdict = decide(version([0.8] * 20, before), version([0.8] * 20, after), [], force=False)
    assert verdict.outcome == expected and "false alarms" in verdict.reason


def test_a_class_that_only_tags_is_judged_by_its_accuracy():
    def tagger(found):
        return version(tags=[True] * found + [False] * (30 - found), alarms=[False] * 30, head=None)

    assert [outcome(tagger(30), tagger(found)) for found in (30, 20)] == ["no_worse", "worse"]
    assert outcome(version(), version(head=None)) == "worse"


def test_no_answers_may_cost_a_little_more():
    live, new = version([0.8] * 20), version([0.78] * 20)
    assert outcome(live, new, "negative") == "no_worse"
    assert outcome(live, new, "negative", "mask") == "worse"


def test_force_publishes_a_worse_version_and_still_calls_it_worse():
    plain, forced = (decide(version([0.8]), version([0.1]), [], force=f) for f in (False, True))
    assert (plain.refuses, forced.refuses, forced.outcome) == (True, False, "worse")
